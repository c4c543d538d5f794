from functools import partial
from itertools import islice

import numpy as np
import pytest

import lightning_sampling as ls
from lightning_sampling.engine.length import RunLength
from tests.helpers import fit, numbered

SIZES = {"web": 9000, "books": 900, "code": 90, "maths": 10}


def by_source(sampler, epochs):
    drawn = np.concatenate([list(sampler) for _ in range(epochs)])
    return np.eye(4, dtype=int)[sampler.sources_of(drawn)].sum(axis=1)


def test_a_stage_begins_at_its_exact_step():
    weights = ls.Stages({0: [1, 0, 0, 0], 0.45: dict.fromkeys(SIZES, 1)})
    counts = by_source(ls.ConcatSampler(SIZES, weights=weights, epochs=2, batch_size=100), 3)
    assert counts.tolist() == [[100, 0, 0, 0]] * 90 + [[25] * 4] * 210


LATE = ls.Stages({0: [1, 0], 0.8: [0, 1]})
packed = partial(ls.ConcatSampler, [900, 900], bucket_by=1 + np.arange(1800) % 30, max_tokens=99)


def test_a_stage_begins_within_a_window_of_a_token_budget():
    make = partial(packed, weights=LATE, epochs=1, steps_per_epoch=90)
    sampler = make()
    assert ls.Preview.of(sampler, [900, 900]).shares == pytest.approx([0.8, 0.2])
    batches = list(islice(sampler, 50))
    resumed = make()
    resumed.load_state_dict(sampler.state_dict())
    batches += resumed
    assert [set(sampler.sources_of(np.array(b))) for b in batches] == [{0}] * 72 + [{1}] * 18
    assert [resumed.draw_probabilities(step, [0])[0] > 0 for step in (71, 72)] == [True, False]


def test_a_window_has_the_mean_of_a_blend():
    weights = ls.Stages({0: [1, 0], 1: [0, 1]}, blend=True)
    drawn = np.concatenate(list(packed(weights=weights, epochs=1, steps_per_epoch=100)))
    assert (drawn >= 900).mean() == pytest.approx(0.5, abs=0.02)


def test_a_stage_begins_within_a_block_of_feedback():
    labels, mix = np.arange(1000) < 100, ls.Stages({0: 0, 0.45: 1})
    sampler = ls.ClassPrioritySampler(labels, mix=mix, epochs=1, batch_size=50)
    shares = []
    for step, batch in enumerate(sampler):
        shares.append(sampler.batch_probabilities(step)[1])
        sampler.report_losses(np.ones(len(batch)))
    assert np.abs(np.diff(shares)).argmax() + 1 == 9


@pytest.mark.parametrize(("by_steps", "early", "late"), [(True, 110, 40), (False, 220, 80)])
def test_stages_keep_their_place_on_other_devices(by_steps, early, late):
    def on(devices):
        sampler = packed(weights=LATE, num_replicas=devices, rank=0)
        sampler.set_default_steps(int(sampler.budget.samples * (400 // devices + 0.5)))
        total = 200 if by_steps else len(sampler)
        sampler.prepare(RunLength(1, total, len(sampler), total), prefetch=0)
        return sampler

    first, second = on(2), on(1)
    list(islice(first, 50))
    second.load_state_dict(first.state_dict())
    assert [batch[0] >= 900 for batch in islice(second, early + late)] == [0] * early + [1] * late


def test_a_capped_run_cannot_be_made_longer():
    make = partial(ls.ConcatSampler, SIZES, max_repeats=4, batch_size=100)
    sampler = make(epochs=1)
    list(sampler)
    with pytest.raises(ls.SamplingError, match="shared out over 100 steps"):
        make(epochs=2).load_state_dict(sampler.state_dict())
    with pytest.raises(ls.SamplingError, match="shared out over 100 steps"):
        next(iter(sampler))


def test_stages_blend_as_shares():
    weights = ls.Stages({0: [7, 0, 0, 0], 0.5: [0, 1, 0, 0]}, blend=True)
    counts = by_source(ls.ConcatSampler(SIZES, weights=weights, epochs=2, batch_size=100), 2)
    assert counts[:, 1] == pytest.approx(np.minimum(np.arange(200) + 0.5, 100), abs=1)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"max_epochs": 3}, 30),
        ({"max_epochs": -1, "max_steps": 26}, 26),
        ({"max_epochs": 4, "limit_train_batches": 6}, 24),
        ({"max_epochs": 9, "max_steps": 8, "accumulate_grad_batches": 2}, 16),
    ],
)
def test_stages_span_the_trainers_run(options, steps):
    labels = np.arange(60) % 2
    ratio = ls.Stages({0: {0: 1, 1: 0}, 0.5: {0: 0, 1: 1}})
    data = ls.SamplingDataModule(
        numbered(labels), sampler=lambda data, **o: ls.RatioSampler(data, ratio, **o), batch_size=6
    )
    drawn = [labels[rows].mean() for *_, rows in fit(data, **options)]
    assert drawn == [0] * (steps // 2) + [1] * (steps // 2)


def test_the_surplus_of_capped_sources_goes_to_the_rest():
    sampler = ls.ConcatSampler(SIZES, max_repeats=4, epochs=1, batch_size=100)
    assert by_source(sampler, 1).sum(axis=0) == pytest.approx([6000, 3600, 360, 40], abs=3)
    sampler = ls.ConcatSampler(SIZES, weights=[3, 1, 4, 4], max_repeats=4, epochs=1, batch_size=100)
    assert by_source(sampler, 1).sum(axis=0) == pytest.approx([7200, 2400, 360, 40], abs=3)


@pytest.mark.parametrize(
    "mix",
    [
        {"power": "linear"},
        {"weights": ls.Stages({0: [9, 1, 1, 0], 0.8: [1, 1, 1, 1]})},
        {"weights": ls.Stages({0: [9, 1, 1, 0], 0.8: [1, 1, 1, 1]}, blend=True)},
    ],
)
def test_a_cap_holds_over_a_whole_run_of_moving_shares(mix):
    sampler = ls.ConcatSampler(SIZES, **mix, max_repeats=5, epochs=3, batch_size=50)
    unused = 5 * np.array([*SIZES.values()]) - by_source(sampler, 3).sum(axis=0)
    assert unused.min() >= 0
    assert unused[2:].max() <= 2  # A margin for rounding.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_repeats": 1, "epochs": 2}, "cannot give within max_repeats"),
        ({"max_repeats": 1}, "needs the length of the run"),
        ({"weights": ls.Stages({0: 1, 0.5: [1, 2, 3, 4]})}, "needs the length of the run"),
        ({"power": "linear", "epochs": 2, "repeat": 2}, "same draws"),
    ],
)
def test_what_makes_no_sense_is_refused(options, message):
    with pytest.raises(ls.SamplingError, match=message):
        next(iter(ls.ConcatSampler(SIZES, batch_size=100, **options)))
    with pytest.raises(ls.SamplingError, match="run's start"):
        ls.Stages({0.5: 1})

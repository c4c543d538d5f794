import numpy as np
import pytest

import lightning_sampling as ls
from tests.helpers import fit, numbered

SIZES = {"web": 9000, "books": 900, "code": 90, "maths": 10}


def by_source(sampler, epochs):
    drawn = np.concatenate([list(sampler) for _ in range(epochs)])
    return np.eye(4, dtype=int)[sampler.sources_of(drawn)].sum(axis=1)


def test_a_stage_begins_at_its_exact_step():
    weights = ls.Stages({0: [1, 0, 0, 0], 0.45: dict.fromkeys(SIZES, 1)})
    counts = by_source(ls.ConcatSampler(SIZES, weights=weights, epochs=2, batch_size=100), 3)
    assert counts.tolist() == [[100, 0, 0, 0]] * 90 + [[25] * 4] * 210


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
    repeats = by_source(sampler, 3).sum(axis=0) / [*SIZES.values()]
    assert repeats.max() <= 5
    assert repeats[2:] == pytest.approx(5, abs=0.2)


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

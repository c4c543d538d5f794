"""`adapt`: a source's or a label's share grows with its loss."""

from functools import partial

import numpy as np
import pytest

import lightning_sampling as ls
from lightning_sampling.reporting.breakdown import Breakdown
from tests.helpers import Recorder, fit

SIZES = {"web": 300, "code": 200, "books": 100}
SOURCE = np.repeat([0, 1, 2], [*SIZES.values()])
TAGS = [[0, 1] if row % 10 == 0 else [2] if row % 10 == 1 else [0] for row in range(600)]


def trained(sampler, losses):
    """The second epoch's draws."""
    for _ in range(2):
        drawn = []
        for batch in sampler:
            sampler.report_losses(losses[batch])
            drawn += batch
    return np.array(drawn)


@pytest.mark.parametrize(
    ("losses", "options", "expected"),
    [
        ([8, 10, 12], {"adapt": 1}, [0.2833, 0.3333, 0.3833]),
        ([8e-9, 10e-9, 12e-9], {"adapt": 1}, [0.2833, 0.3333, 0.3833]),
        ([1, 1, 2], {"adapt": 2, "weights": [2, 1, 1]}, [0.3393, 0.1696, 0.4911]),
        ([1, 1, 2], {"adapt": 500, "adapt_floor": 0.3}, [0.1, 0.1, 0.8]),
        ([3, 2, 9], {"adapt": 1, "adapt_target": [1, 1, 10]}, [0.4583, 0.3333, 0.2083]),
        ([3, 2, 9], {"adapt": 1, "adapt_target": 9}, [1 / 3] * 3),
        ([3, 2, 9], {"adapt": 1, "weights": [1, 1, 0]}, [0.575, 0.425, 0]),
    ],
)
def test_shares(losses, options, expected):
    sampler = ls.ConcatSampler(SIZES, batch_size=30, **options)
    drawn = trained(sampler, np.array(losses, float)[SOURCE])
    assert sampler.stratum_probabilities() == pytest.approx(expected, abs=1e-4)
    assert np.bincount(SOURCE[drawn], minlength=3) / 600 == pytest.approx(expected, abs=0.006)


def test_it_follows_recent_losses():
    sampler = ls.ConcatSampler(SIZES, adapt=1, batch_size=6)
    assert np.isnan(sampler.stratum_losses()).all()
    trained(sampler, np.array([9.0, 1, 1])[SOURCE])
    trained(sampler, np.array([1.0, 1, 3])[SOURCE])
    assert sampler.stratum_losses() == pytest.approx([1, 1, 3], abs=1e-3)


@pytest.mark.parametrize("kind", [ls.CBGSSampler, partial(ls.RepeatFactorSampler, threshold=0.4)])
def test_a_hard_label_gains(kind):
    is_hard = np.arange(600) % 10 == 1
    losses = np.where(is_hard, 4.0, 1)
    plain, adapted = (kind(TAGS, batch_size=30, adapt=adapt) for adapt in (0, 1))
    assert len(plain) == len(adapted)
    assert adapted.sample_probabilities() == pytest.approx(plain.sample_probabilities())
    base, share = (is_hard[trained(sampler, losses)].mean() for sampler in (plain, adapted))
    assert adapted.stratum_losses() == pytest.approx([1, 1, 4])
    assert share == pytest.approx(0.25 * base + 0.75 * 4 * base / (1 + 3 * base), abs=0.01)


def test_a_few_samples_chances_are_those_among_all():
    sampler = ls.CBGSSampler([*TAGS, []], batch_size=30, adapt=1)
    trained(sampler, np.arange(600.0))
    rows, chances = np.array([600, 0, 11, 0, 599]), partial(sampler.draw_probabilities, 19)
    assert chances(rows) == pytest.approx(chances(slice(None))[rows])


def test_a_label_that_is_never_alone_is_measured_on_its_own_draws():
    sampler = ls.CBGSSampler([[0, 1], [0, 2]] * 50, batch_size=12, adapt=1)
    trained(sampler, np.array([1.0, 3] * 50))
    assert sampler.stratum_losses() == pytest.approx([2, 1, 3], abs=0.1)


class ByValue(Recorder):
    """A sample's loss is its first value."""

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return {"per_sample_loss": batch[0].float()}


def held_out(loss, size=5, **columns):
    return ls.ArrayDataset(np.broadcast_to(loss, size).copy(), np.zeros(size, int), **columns)


@pytest.mark.parametrize(
    "options",
    [
        {"val": {"books": held_out(3), "other": held_out(9), "web": held_out(1)}},
        {"val": {"books": held_out(3), "web": held_out(1)}, "pool": True},
        {"val": held_out([3, 1, 2, 4], 4, sources=["books", "web", "books", "books"])},
    ],
)
def test_validation_sets_are_matched_to_sources_by_name(options):
    sampler = partial(ls.ConcatSampler, adapt=1, adapt_source="validation")
    sources = {name: held_out(0, 10) for name in SIZES}
    data = ls.MultiSourceDataModule(sources, sampler=sampler, batch_size=6, **options)
    with pytest.warns(UserWarning, match="'code' has had no validation loss"):
        fit(data, ByValue())
    assert data.sampler.stratum_losses() == pytest.approx([1, np.nan, 3], nan_ok=True)
    assert data.sampler.stratum_probabilities() == pytest.approx([5 / 24, 8 / 24, 11 / 24])


def test_a_validation_set_of_no_source_is_an_error():
    sampler = partial(ls.ConcatSampler, adapt=1, adapt_source="validation")
    data = ls.MultiSourceDataModule(
        {"web": held_out(0)}, held_out(1), sampler=sampler, batch_size=2
    )
    with pytest.raises(ls.SamplingError, match=r"Give val=\{source: dataset"):
        fit(data, ByValue())


def test_a_validation_loss_counts_towards_each_label_of_its_sample():
    sampler = ls.CBGSSampler(TAGS, batch_size=6, adapt=1, adapt_source="validation")
    sampler.report_validation([1, 3, 8, 5], [[0], [0, 1], [7], []])
    assert sampler.stratum_losses() == pytest.approx([2, 3, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (partial(ls.CBGSSampler, TAGS), TAGS),
        (partial(ls.RepeatFactorSampler, TAGS, 0.4), TAGS),
        (partial(ls.ConcatSampler, [300, 0, 300], power=1), [300, 0, 300]),
        (partial(ls.ConcatSampler, SIZES, within=np.arange(600) // 70), np.arange(600) % 7),
    ],
)
def test_the_monitors_targets_need_no_pass_over_the_samples(make, data):
    trained(sampler := make(adapt=1, batch_size=30), np.arange(600.0))
    breakdown = Breakdown.of(sampler, data)
    expected = breakdown.totals(sampler.draw_probabilities(19, slice(None)))
    assert breakdown.target_shares(sampler, 19) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adapt": -1, "power": 0}, "adapt=-1 is not valid"),
        ({"adapt": 1, "adapt_floor": 0}, "adapt_floor=0 is not valid"),
        ({"adapt": 1, "adapt_source": "val"}, "'train', 'validation'"),
        ({"adapt": 1, "adapt_target": {"web": 2}}, "adapt_target leaves out 'code', 'books'"),
        ({"adapt": 1, "adapt_target": 0}, "must be above 0"),
        ({"power": 0, "adapt_target": 2}, "need adapt"),
        ({"adapt": 1, "max_repeats": 2}, "Give adapt or max_repeats"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ls.SamplingError, match=message):
        ls.ConcatSampler(SIZES, batch_size=6, **options)

"""`focus`: hard samples come more often. `test_contract.py` holds its guarantees."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

import lightning_sampling as ls
from tests.helpers import Recorder, fit, numbered

LABELS = np.repeat([0, 1], [900, 100])
IS_HARD = np.arange(1000) % 20 == 0
LOSSES = np.where(IS_HARD, 2, 0.001)


def run(sampler, losses=LOSSES, epochs=12):
    """Each step's samples, their loss weights and their importance weights."""
    steps = []
    for _ in range(epochs):
        for step, batch in enumerate(sampler):
            rows = np.array(batch)
            weights = sampler.loss_weights(step, rows), sampler.importance_weights(step, rows)
            steps.append((rows, *weights))
            sampler.report_losses(losses[rows])
    return [np.concatenate(column) for column in zip(*steps, strict=True)]


def ratio(**options):
    return ls.RatioSampler(LABELS, 3, **{"batch_size": 40, "focus": 0.8} | options)


@pytest.mark.parametrize(
    "make",
    [
        ratio,
        partial(ratio, bucket_by=np.arange(1000) % 7 + 1),
        partial(ratio, bucket_by=np.arange(1000) % 7 + 1, max_tokens=160, batch_size=None),
        partial(ls.ShuffleSampler, LABELS, batch_size=40, focus=0.8),
        partial(ls.GroupSampler, LABELS, batch_size=40, focus=0.8),
        partial(ls.CBGSSampler, [[0, 1] if y else [0] for y in LABELS], batch_size=40, focus=0.8),
        partial(ls.RepeatFactorSampler, LABELS, 0.5, batch_size=40, focus=0.8),
    ],
)
def test_hard_samples_come_more_often_and_the_weights_undo_it(make):
    drawn, _, importance = (column[-12_000:] for column in run(make(), epochs=20))
    assert IS_HARD[drawn].mean() > 0.3
    assert importance.mean() == pytest.approx(1, abs=0.05)
    assert np.mean(importance * IS_HARD[drawn]) == pytest.approx(0.05, abs=0.005)


def test_every_slot_keeps_the_class_that_it_has_without_focus():
    ratios = ls.Stages({0: 2.3, 0.33: 0.7})
    make = partial(ls.RatioSampler, LABELS, ratios, epochs=3, batch_size=17)
    plain, focused = (run(make(focus=focus), epochs=3)[0] for focus in (0, 0.9))
    assert LABELS[plain].tolist() == LABELS[focused].tolist()
    assert plain.tolist() != focused.tolist()


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_the_scale_of_the_loss_does_not_matter(scale):
    assert np.array_equal(run(ratio())[0], run(ratio(), LOSSES * scale)[0])


def test_negative_losses_work():
    assert IS_HARD[run(ratio(), LOSSES - 50)[0][-6000:]].mean() > 0.3


def test_a_few_enormous_losses_cannot_take_over():
    wrong = np.arange(1000) % 100 == 7
    drawn = run(ratio(), np.where(wrong, 1e6, np.where(IS_HARD, 2, 0.1)))[0]
    assert 0.01 < wrong[drawn].mean() < 0.16


def test_equal_losses_change_no_weight():
    assert run(ratio(), np.ones(1000), epochs=30)[1][-4000:] == pytest.approx(1, abs=0.02)


def test_patients_take_turns_and_their_hard_patches_come_more_often():
    patients = np.sqrt(np.arange(1000)).astype(int)
    drawn = run(ratio(within=patients))[0]
    visits = np.bincount(patients[drawn[LABELS[drawn] == 0]])
    assert np.ptp(visits) <= 1
    assert IS_HARD[drawn[-6000:]].mean() > 5 * IS_HARD.mean()


def test_the_correction_goes_from_none_to_full():
    none, half, full = (run(ratio(focus_correction=part))[1] for part in (0, 0.5, 1))
    assert (none == 1).all()
    assert np.median(half**2 / full) == pytest.approx(1)  # Copies share a mean.
    assert 1 / 13 <= full.min() < 1 / 6
    assert 2 < full.max() <= 5


def test_by_default_a_class_is_corrected_as_it_is_gone_through():
    drawn, weights, _ = run(ratio(), epochs=42)
    full = run(ratio(focus_correction=1), epochs=42)[1]
    laps = np.where(LABELS[drawn], np.arange(42_000) / 400, np.arange(42_000) / 1200)
    assert weights[laps > 33] == pytest.approx(full[laps > 33])
    is_halfway = (abs(laps - 16) < 0.5) & (full < 0.3)
    assert np.log(weights[is_halfway]) / np.log(full[is_halfway]) == pytest.approx(0.5, abs=0.1)


def test_where_strata_are_no_classes_the_weights_keep_the_classes_shares():
    drawn, weights, _ = run(ls.ShuffleSampler(LABELS, batch_size=40, focus=0.9), LABELS + 0.001)
    assert LABELS[drawn].mean() > 0.3
    assert np.average(LABELS[drawn], weights=weights) == pytest.approx(0.1, abs=0.01)


def test_no_place_or_rank_gets_all_the_hard_draws():
    drawn = run(ls.ShuffleSampler(LABELS, batch_size=40, focus=0.5, steps_per_epoch=100))[0]
    by_parity = IS_HARD[drawn].reshape(-1, 20, 2).sum(axis=1)
    assert np.corrcoef(by_parity.T)[0, 1] > -0.2
    assert np.ptp(by_parity.mean(axis=0)) < 0.3


def test_batch_info_has_the_weights_on_any_number_of_workers():
    class Weighing(Recorder):
        def training_step(self, batch, batch_idx):
            info, prior = ls.BatchInfo.of(self.trainer), ls.ClassPrior.of(self.trainer)
            assert prior.importance_weights(batch[1]).equal(info.importance_weights)
            outputs = super().training_step(batch, batch_idx)
            self.batches[-1] += (info.weights.tolist(),)
            return outputs

    sampler = partial(ls.ClassBalancedSampler, focus=0.9, focus_correction=1)
    make = partial(ls.SamplingDataModule, numbered(), sampler=sampler, batch_size=6)
    alone = fit(make(), Weighing(), limit_val_batches=0)
    assert np.ptp([weights for *_, weights in alone]) > 1
    assert fit(make(num_workers=1), Weighing(), limit_val_batches=0) == alone


def test_it_takes_a_byte_a_sample():
    labels, peaks = np.arange(4_000_000, dtype=np.int32) % 9 == 0, []
    for focus in (0, 0.9):
        tracemalloc.start()
        sampler = ls.RatioSampler(labels, batch_size=64, steps_per_epoch=40, focus=focus)
        for _ in sampler:
            sampler.report_losses(np.ones(64))
        peaks.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1.1 * len(labels)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(ratio, focus=1), "below 1"),
        (partial(ratio, focus=-0.1), "focus=-0.1 is not valid"),
        (partial(ratio, focus_correction=2), "from 0 to 1"),
        (partial(ls.WeightedSampler, [1, 2], batch_size=1, focus=0.5), "has no option 'focus'"),
        (partial(ls.ConcatSampler, [9, 9], 4, True, batch_size=2, focus=0.5), "take no turns"),
        (partial(ls.CBGSSampler, LABELS, LABELS, batch_size=2, focus=0.5), "Unset groups"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(ls.SamplingError, match=message):
        make()


def test_a_resume_with_another_focus_is_refused():
    with pytest.raises(ls.SamplingError, match=r"focus is 0\.5 here but 0\.8"):
        ratio(focus=0.5).load_state_dict(ratio().state_dict())

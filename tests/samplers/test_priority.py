import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import lightning_sampling as ls
from tests.helpers import LABELS, ROOT

REFERENCE = json.loads(Path(__file__).with_name("priority_reference.json").read_text())
make = partial(ls.ClassPrioritySampler, LABELS, global_batch_size=12, steps_per_epoch=13, epochs=3)


def losses_of(batch, step):
    return (np.array(batch) * 7 + step * 3) % 11 / 4 * (LABELS[batch] != step // 6 % 3)


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["name"])
def test_reference_probabilities(case):
    signal = {"signal": "score"} if case["sampler"] == "ClassPrioritySampler" else {}
    options = signal | case["options"]
    sampler = getattr(ls, case["sampler"])(REFERENCE["labels"], batch_size=12, **options)
    assert sampler.class_probabilities() == pytest.approx(case["probabilities"], abs=1e-6)
    for step in case["steps"]:
        getattr(sampler, step["call"])(*step["args"])
        if "probabilities" in step:
            assert sampler.class_probabilities() == pytest.approx(step["probabilities"], abs=1e-6)


def test_a_repeated_index_is_averaged_and_moved_once():
    twice, once = (make(momentum=0.5, signal="loss", cap=1) for _ in range(2))
    twice.update_weights([5, 5], [0.2, 0.6])
    once.update_weights([5], [0.4])
    assert twice.class_difficulty() == pytest.approx(once.class_difficulty())
    assert once.class_difficulty().min() < 1


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_reporting_by_step_equals_updating_by_index(momentum):
    reported, updated = make(momentum=momentum), make(momentum=momentum)
    for step, batch in enumerate(reported):
        reported.report_losses(losses_of(batch, step))
        updated.update_weights(batch, losses_of(batch, step))
    assert reported.class_probabilities() == pytest.approx(updated.class_probabilities(), abs=1e-6)


def train(prefetch=0, replicas=1, look=False):
    """Simulated ranks that draw ahead of their reports, as workers do."""
    samplers = [
        make(num_replicas=replicas, rank=rank, update_every=3, alpha=4) for rank in range(replicas)
    ]
    history = []
    for _ in range(3):
        passes, ahead = zip(*samplers, strict=True), []
        for step in range(13):
            while len(ahead) <= step + prefetch and (parts := next(passes, None)):
                ahead.append([row for part in parts for row in part])
            for sampler in samplers:
                sampler.report_losses(losses_of(ahead[step], step))
                if look:
                    sampler.class_probabilities()
        history += map(sorted, ahead)
    return history


@pytest.mark.parametrize(
    "options", [{"prefetch": 3}, {"replicas": 3}, {"replicas": 4, "prefetch": 2}, {"look": True}]
)
def test_feedback_does_not_depend_on_prefetch_ranks_or_looking(options):
    assert train(**options) == train()


def test_feedback_takes_effect_two_blocks_later_and_without_bias():
    sampler = make(mix=1, combine="multiply", update_every=2, steps_per_epoch=3000)
    expected, drawn, shares = np.zeros(3), np.zeros(3), []
    for step, batch in enumerate(sampler):
        shares.append(sampler.batch_probabilities(step).tolist())
        expected += np.multiply(shares[-1], 12)
        drawn += np.bincount(LABELS[batch], minlength=3)
        sampler.report_losses(losses_of(batch, step))
    assert shares[0] == shares[3] != shares[4]
    assert np.abs(drawn - expected).max() < 50


def test_non_finite_losses_are_skipped_and_counted():
    sampler = make()
    for _ in sampler:
        sampler.report_losses(torch.tensor([float("nan"), float("inf"), -float("inf")] + [0.1] * 9))
    assert sampler.non_finite_count == 3 * 13
    assert np.isfinite(sampler.class_probabilities()).all()


def test_no_class_starves_and_sums_do_not_drift():
    sampler, random = make(combine="multiply", mix=1), np.random.default_rng(0)
    for _ in range(3000):
        sampler.update_weights(random.integers(60, size=12), random.exponential(size=12))
    sampler.update_weights(np.arange(60), np.where(LABELS == 0, 0, np.finfo(float).max))
    assert sampler.class_difficulty().tolist() == [1e-3, 1, 1]
    assert sampler.prior_probabilities() == pytest.approx([1 / 3] * 3)


def test_an_absent_class_keeps_its_difficulty_and_one_never_seen_is_average():
    sampler = make(source="validation", signal="loss", cap=2)
    sampler.reset_priority([0.2, 0.6, 1.0], [0, 0, 1])
    sampler.set_epoch(1)
    sampler.reset_priority([0.5], [1])
    assert sampler.class_difficulty() == pytest.approx([0.2, 0.25, 0.225])


def format_1_run(sampler):
    for _ in range(2):
        for batch in sampler:
            sampler.report_losses(losses_of(batch, sampler.step))
            yield batch


def test_a_format_1_state_is_followed_by_the_same_batches():
    stored = torch.load(ROOT / "tests/golden/format_1/priority.pt", weights_only=True)
    sampler = make(update_every=3, momentum=0.5, rescale=True)
    sampler.load_state_dict(stored["state"])
    assert list(format_1_run(sampler)) == stored["batches"]


def test_a_subclasss_shares_are_the_prior():
    class Tilted(ls.ClassPrioritySampler):
        def shares(self, epoch):
            return np.array([1.0, 1, 2])

    sampler = Tilted(LABELS, combine="multiply", signal="loss", cap=1, batch_size=6)
    sampler.update_weights(np.arange(60), np.where(LABELS == 2, 0.5, 1))
    assert sampler.class_probabilities() == pytest.approx([1 / 3] * 3)


def shares_after(losses_of_classes, source="train", **options):
    sampler = make(source=source, mix=1, combine="multiply", **options)
    for _ in range(3):
        for batch in sampler:
            sampler.report_losses(np.take(losses_of_classes, LABELS[batch]))
        if source == "validation":
            sampler.reset_priority(np.take(losses_of_classes, LABELS), LABELS)
    return sampler.class_probabilities()


@pytest.mark.parametrize("source", ["train", "validation"])
def test_feedback_acts_at_any_scale(source):
    usual = shares_after([0.3, 3, 0.3], source)
    assert usual[1] > 2 * usual[2]
    for scale in (1e3, 1e-4):
        assert shares_after(np.array([0.3, 3, 0.3]) * scale, source) == pytest.approx(usual, 1e-3)
    negative = shares_after([-5, -1, -5], source)
    assert negative[1] > 2 * negative[2]


@pytest.mark.parametrize("source", ["train", "validation"])
def test_losses_that_are_all_nan_stop_the_run(source):
    with pytest.raises(ls.SamplingError, match="is NaN or infinite, so the sampler can learn"):
        shares_after([np.nan] * 3, source)

"""For each check, a sampler with the fault that it is there to catch."""

from functools import partial

import numpy as np
import pytest

import lightning_sampling as ls
from lightning_sampling.engine.shuffle import hashed, permute
from lightning_sampling.engine.streams import Turns
from lightning_sampling.samplers import contract

LABELS = np.repeat([0, 1], [90, 30])


class AlwaysZero(ls.GlobalBatchSampler):
    def __init__(self, labels, **options):
        super().__init__(len(labels), **options)

    def draw(self, epoch, steps, slots):
        return 0 * slots


class SeedPlusEpoch(AlwaysZero):
    def draw(self, epoch, steps, slots):
        return permute(steps * self.global_batch_size + slots, self.size, self.seed + epoch)


class Unbalanced(ls.RatioSampler):
    def draw(self, epoch, steps, slots):
        return hashed(epoch, steps * self.global_batch_size + slots) % self.size


class SeedsByRank(ls.RatioSampler):
    def draw(self, epoch, steps, slots):
        return super().draw(epoch + self.rank, steps, slots)


class OneClassARank(ls.RatioSampler):
    def draw(self, epoch, steps, slots):
        return np.where(slots % 2, 100, 0)


class NeverMovesOn(ls.RatioSampler):
    def draw(self, epoch, steps, slots):
        return super().draw(0, steps, slots)


class DropsALastBatch(ls.RatioSampler):
    def __iter__(self):
        yield from list(super().__iter__())[:-1]


class ForgetsItsStep(ls.RatioSampler):
    def state_dict(self):
        return super().state_dict() | {"step": 0}


class UsesNumpysGenerator(ls.RatioSampler):
    def draw(self, epoch, steps, slots):
        return np.random.randint(self.size, size=slots.shape)  # noqa: NPY002


class Materialises(ls.RatioSampler):
    def draw(self, epoch, steps, slots):
        self.epoch_ahead = np.zeros(min(len(self), 10**7), np.int64)
        return super().draw(epoch, steps, slots)


class KeyedByBlock(ls.RatioSampler):
    def draw(self, epoch, steps, slots):
        return super().draw(int(steps[0, 0]), steps, slots)


class Unsaved(ls.Feedback):
    def __init__(self):
        self.seen = np.ones(2)

    def observe(self, losses):
        self.seen[0] += losses.values.sum()

    def weights(self):
        return self.seen

    def state_dict(self):
        return {}


class ForgetsItsFeedback(ls.ClassSampler):
    def __init__(self, labels, **options):
        super().__init__(labels, **options)
        self.learn_from(Unsaved(), update_every=2)

    def shares(self, epoch):
        return self.feedback.weights()


class Overfills(ls.ShuffleSampler):
    def __iter__(self):
        return (batch + batch[:1] for batch in super().__iter__())


class ForgetsItsWindow(ls.ShuffleSampler):
    def load_state_dict(self, state):
        super().load_state_dict(state | {"blocks": state["blocks"] | {"next": 0, "planned": {}}})


class Unlevelled(ls.ClassBalancedSampler):
    def make_stream(self, shape):
        return Turns(self.strata, shape)


def with_lengths(sampler):
    def make(labels, **options):
        return sampler(labels, bucket_by=1 + np.arange(len(labels)) % 5, **options)

    return make


BROKEN = [
    (contract.check_token_budget, with_lengths(Overfills), "too large"),
    (contract.check_token_resume, with_lengths(ForgetsItsWindow), "wrong after step"),
    (contract.check_even_coverage, partial(Unlevelled, within=np.arange(120) < 9), "no turns"),
    (contract.check_exact_shares, Unbalanced, "a whole share was missed"),
    (contract.check_any_number_of_devices, SeedsByRank, "differ on 2 ranks"),
    (contract.check_fair_ranks, OneClassARank, "more than its part"),
    (contract.check_even_coverage, NeverMovesOn, "did not take turns"),
    (contract.check_one_length, DropsALastBatch, r"got \(3, 9"),
    (contract.check_exact_resume, ForgetsItsStep, "wrong after step"),
    (contract.check_exact_resume, ForgetsItsFeedback, "wrong after step"),
    (contract.check_own_randomness, SeedPlusEpoch, "two seeds share an epoch"),
    (contract.check_own_randomness, UsesNumpysGenerator, "a global generator moved"),
    (contract.check_lean, Materialises, "materialised"),
    (contract.check_block_size, KeyedByBlock, "depend on the block size"),
    (contract.check_draws_vary, AlwaysZero, "the same few samples"),
    (contract.check_probabilities, Unbalanced, "stated probability"),
]


@pytest.mark.parametrize(("check", "sampler", "message"), BROKEN)
def test_a_check_catches_its_fault(check, sampler, message):
    with pytest.raises(AssertionError, match=message):
        check(partial(sampler, LABELS), 12)


def test_every_check_has_a_broken_sampler():
    assert {check for check, *_ in BROKEN} == {*contract.CHECKS, *contract.TOKEN_CHECKS}


def test_always_sample_zero_fails_the_whole_suite():
    with pytest.raises(AssertionError):
        contract.check_sampler(partial(AlwaysZero, LABELS))

"""Laps are reshuffled, and members still take turns."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import lightning_sampling as ls
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Demand, Turns


@settings(max_examples=200)
@given(size=st.integers(1, 60), parts=st.lists(st.floats(0, 1.2), min_size=2, max_size=40))
def test_any_series_of_demands_takes_turns_without_needless_repeats(size, parts):
    draws = (np.array(parts) ** 2 * size).astype(int)
    used = np.concatenate([[0], draws.cumsum()])[:, None]

    def drawn(stream, epoch):
        demand = Demand(epoch, used[epoch], draws[epoch, None], epoch, used.__getitem__)
        nth = np.arange(draws[epoch])
        return stream.open(demand)(0 * nth, nth) if nth.size else nth

    make = partial(Turns, Strata([size]), Shape(1, 1, seed=size))
    stream, uses = make(), np.zeros(size)
    for epoch in range(len(draws)):
        now = np.bincount(members := drawn(stream, epoch), minlength=size)
        uses += now
        assert max(np.ptp(uses), np.ptp(now)) <= 1
    assert np.array_equal(drawn(make(), len(draws) - 1), members)


def pairs_met(groups, size):
    met = np.zeros((size, size), bool)
    for group in groups:
        met[np.ix_(group, group)] = True
    return np.count_nonzero(np.triu(met, 1))


def truly_shuffled(size, group, count):
    random = np.random.default_rng(0)
    laps = [random.permutation(size) for _ in range(count * group // size + 1)]
    return np.concatenate(laps)[: count * group].reshape(count, group)


@pytest.mark.parametrize("size", [1000, 1003])
@pytest.mark.parametrize("steps", [1, 2, 7, 10, 12, 15])
def test_short_epochs_meet_as_many_pairs_as_a_true_shuffle(size, steps):
    sampler = ls.ShuffleSampler(range(size), batch_size=50, steps_per_epoch=steps)
    batches = [batch for _ in range(420 // steps) for batch in sampler]
    assert pairs_met(batches, size) > 0.95 * pairs_met(truly_shuffled(size, 50, 420), size)


def test_an_epoch_does_not_come_back():
    sampler = ls.ShuffleSampler(range(1000), batch_size=50, steps_per_epoch=2)
    epochs = [set(np.ravel(list(sampler))) for _ in range(11)]
    assert len(epochs[0] & epochs[10]) < 25


def test_all_of_a_classs_pairs_meet_under_p_by_k():
    labels = np.arange(500).repeat(20)
    sampler = ls.ClassBalancedSampler(
        labels, samples_per_class=4, batch_size=64, steps_per_epoch=30
    )
    runs = np.array([list(sampler) for _ in range(300)]).reshape(-1, 4)
    assert pairs_met(runs[labels[runs[:, 0]] == 7] % 20, 20) == 190


def test_a_far_epoch_is_reached_by_a_jump():
    walked, jumped = (
        ls.RatioSampler([0] * 50 + [1] * 9, batch_size=4, steps_per_epoch=2) for _ in "ab"
    )
    for _ in range(40):
        batches = list(walked)
    jumped.set_epoch(39)
    assert list(jumped) == batches
    jumped.set_epoch(1_000_000)
    assert len(list(jumped)) == 2

from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st
from torch.utils.data import Subset

import lightning_sampling as ls
from lightning_sampling.samplers import contract


def uses(sampler, epochs=1):
    return np.bincount(np.ravel([list(sampler) for _ in range(epochs)]), minlength=sampler.size)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=9, max_size=80), st.integers(1, 9))
def test_every_level_takes_turns(rows, steps):
    labels, patients, slides = np.array(rows).T
    make = partial(
        ls.ClassBalancedSampler, labels, within=[patients, slides], steps_per_epoch=steps
    )
    contract.check_even_coverage(make, 6)


@pytest.mark.parametrize(("power", "shares"), [(0, [1, 1, 1]), (0.5, [8, 3, 1]), (1, [64, 9, 1])])
def test_a_value_is_weighed_by_its_size(power, shares):
    patients = np.repeat([0, 1, 2, 0], [64, 9, 1, 26])
    sampler = ls.RatioSampler(
        np.arange(100) >= 74,
        within=patients,
        within_power=power,
        batch_size=10,
        steps_per_epoch=444,
    )
    expected = 2220 * np.array(shares) / sum(shares)
    assert np.bincount(patients[:74], uses(sampler)[:74]) == pytest.approx(expected, abs=1)
    assert np.bincount(patients[:74], sampler.sample_probabilities()[:74] * 4440) == pytest.approx(
        expected
    )


def test_classes_are_evened_inside_each_source():
    sources = [ls.ArrayDataset(np.arange(size) < 2) for size in (50, 10)]
    sampler = ls.ConcatSampler(ls.ConcatDataset(sources), power=0, within="targets", batch_size=4)
    assert np.add.reduceat(uses(sampler), [0, 2, 50, 52]).tolist() == [15] * 4


@pytest.mark.parametrize("by_name", [False, True])
def test_a_level_follows_the_rows_through_a_subset(by_name):
    patients = np.repeat(["a", "b", "c", "d"], [30, 2, 6, 2])
    whole = ls.ArrayDataset(np.arange(40), np.arange(40) % 2, columns={"patient": patients})
    sampler = partial(ls.RatioSampler, within="patient" if by_name else patients)
    loader = ls.SamplingLoader(Subset(whole, range(37, 1, -1)), sampler, batch_size=6)
    assert all(sorted(patients[rows]) == [*"aabbcc"] for rows, _ in loader)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(ls.RatioSampler, [0, 1, 1], within=[0, 1]), "2 values for 3 samples"),
        (partial(ls.RatioSampler, [0, 1, 1], within="patient"), "needs a dataset"),
        (partial(ls.RatioSampler, [0, 1, 1], within_power=1), "needs within"),
        (partial(ls.CBGSSampler, [[0], [0, 1]], within=[0, 1]), "one class or source alone"),
        (partial(ls.ConcatSampler, [1, 1], 1, True, within=[0, 1]), "take no turns"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises(ls.SamplingError, match=message):
        make(batch_size=2)

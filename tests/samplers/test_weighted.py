from collections import Counter

import numpy as np
import pytest

import lightning_sampling as ls
from tests.samplers.helpers import epoch, uses


def test_weighted_counts_are_expectations_rounded():
    weights = np.random.default_rng(0).exponential(size=1000) * (np.arange(1000) % 7 > 0)
    sampler, expected = ls.WeightedSampler(weights, batch_size=50), weights / weights.sum() * 1000
    assert np.abs(uses(sampler) - expected).max() < 1
    assert np.abs(uses(sampler, 100) / 100 - expected).max() < 0.04
    assert not uses(ls.WeightedSampler(weights, replacement=True, batch_size=50), 20)[::7].any()
    assert sampler.sample_probabilities() == pytest.approx(expected / 1000, abs=1e-8)


def test_weighted_is_not_fooled_by_alternating_rows():
    drawn = epoch(ls.WeightedSampler(np.ones(2000), batch_size=100, steps_per_epoch=10))
    assert 0.4 < (drawn % 2).mean() < 0.6


def test_weighted_past_torchs_limit():
    weights = np.zeros(2**24 + 8, np.float32)
    weights[[3, -1]] = 1e-30, 3e-30
    assert Counter(epoch(ls.WeightedSampler(weights, batch_size=8, steps_per_epoch=1))[0]) == {
        3: 2,
        2**24 + 7: 6,
    }


def test_rare_values_of_a_continuous_target_come_more_often():
    targets = np.append(np.random.default_rng(0).normal(size=50_000), 1e9)
    chances = ls.WeightedSampler.inverse_density(
        targets, power=1, batch_size=8
    ).sample_probabilities()
    shares = np.histogram(targets, 8, (-2, 2), weights=chances)[0]
    assert shares / shares.mean() == pytest.approx(1, abs=0.07)
    assert chances[-1] / chances.min() == pytest.approx(100)


def test_a_continuous_target_may_be_whole_numbers_that_were_read_as_labels():
    ages = np.array([30] * 50 + [90])
    dataset = ls.ArrayDataset(np.zeros((51, 1)), columns={"age": ages})
    sampler = ls.WeightedSampler.inverse_density
    preview = ls.SamplingDataModule(dataset, labels="age", sampler=sampler, batch_size=3).preview()
    assert preview.repeats[1] / preview.repeats[0] == pytest.approx(50**0.5)

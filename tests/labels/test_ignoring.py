from functools import partial

import numpy as np
import pytest

import lightning_sampling as ls

SAMPLERS = [
    ls.ClassBalancedSampler,
    partial(ls.ClassBalancedSampler, mix=0.5),
    ls.ClassPrioritySampler,
    ls.RatioSampler,
    partial(ls.RatioSampler, ratio={0: 1, 1: 1, 2: 2}),
    ls.WeightedSampler.inverse_frequency,
    ls.CBGSSampler,
]


@pytest.mark.parametrize("ignored", [-1, -100])
@pytest.mark.parametrize("make", SAMPLERS)
def test_an_ignore_label_is_never_drawn_and_changes_no_share(make, ignored):
    labels = np.repeat([0, 1, 2, ignored], [70, 20, 6, 4])
    sampler = make(labels, batch_size=10)
    assert np.max(list(sampler)) < 96
    expected = make(labels[:96], batch_size=10).sample_probabilities()
    assert sampler.sample_probabilities() == pytest.approx([*expected, 0, 0, 0, 0])


def test_an_ignore_label_is_not_repeated_as_a_rare_class():
    labels = [[0]] * 99 + [[-100]]
    assert len(ls.RepeatFactorSampler(labels, 0.5, batch_size=1)) == 100


@pytest.mark.parametrize(
    ("labels", "ignore", "expected"),
    [
        ([-1, 1, 1], None, [1 / 2] * 2),
        ([-2, -1, 0], None, [1 / 3] * 3),
        ([-1, 0, 1], [], [1 / 3] * 3),
        ([-1, 0, 1], [-1], [0, 0.5, 0.5]),
        (["a", "b", "void"], "void", [0.5, 0.5, 0]),
    ],
)
def test_where_minus_one_is_a_class(labels, ignore, expected):
    sampler = ls.ClassBalancedSampler(labels, ignore=ignore, batch_size=1)
    assert sampler.class_probabilities() == pytest.approx(expected)


def test_minus_one_zero_and_one_are_ambiguous_unless_a_ratio_names_them():
    with pytest.raises(ls.SamplingError, match=r"ignore=\[\] if it is a class"):
        ls.ClassBalancedSampler([-1, 0, 1], batch_size=1)
    sampler = ls.RatioSampler([-1, 0, 1], {-1: 2, 0: 1, 1: 1}, batch_size=4)
    assert sampler.class_probabilities().tolist() == [0.5, 0.25, 0.25]

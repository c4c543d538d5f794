import numpy as np
import pytest

import lightning_sampling as ls
from tests.samplers.helpers import epoch


def by_source(indices, sizes):
    return np.bincount(
        np.cumsum(sizes).searchsorted(np.ravel(indices), side="right"), minlength=len(sizes)
    )


def test_weighted_sources():
    sampler = ls.ConcatSampler([50] * 3, weights=[0.6, 0.3, 0.1], batch_size=16)
    assert by_source(epoch(sampler)[:5], [50] * 3).tolist() == [48, 24, 8]
    rare = ls.ConcatSampler(
        {"web": 800, "rare": 800}, weights={"rare": 0.01, "web": 0.99}, batch_size=16
    )
    assert by_source(epoch(rare), [800, 800])[1] == 16


def test_quotas_round_up_and_the_extra_draws_rotate():
    sampler = ls.ConcatSampler([20] * 5, samples_per_subset=3, batch_size=8)
    counts = np.array([by_source(epoch(sampler), [20] * 5) for _ in range(5)])
    assert counts.min() == 3
    assert counts.sum(axis=0).tolist() == [16] * 5


@pytest.mark.parametrize("replacement", [False, True])
def test_repeat_reshuffles_the_same_draws(replacement):
    first, second = (
        epoch(ls.ConcatSampler([50, 5], 12, replacement, repeat=2, batch_size=4))
        .reshape(2, -1)
        .tolist()
    )
    assert first != second
    assert sorted(first) == sorted(second)


def test_unshuffled_sources_come_in_order():
    drawn = epoch(ls.ConcatSampler([10, 10, 10], [2, 6, 4], shuffle=False, batch_size=4)).ravel()
    assert (drawn // 10).tolist() == [0] * 2 + [1] * 6 + [2] * 4

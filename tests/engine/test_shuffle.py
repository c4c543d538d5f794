import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.stats import chisquare

from lightning_sampling.engine.shuffle import hashed, permute, unpermute


@given(size=st.integers(1, 70_000), key=st.integers(0, 2**32 - 1))
def test_permute_is_a_permutation(size, key):
    assert np.array_equal(np.sort(permute(np.arange(size), size, key)), np.arange(size))


def test_permute_at_the_size_limit():
    size = 2**31 - 1
    moved = permute(np.arange(size - 100_000, size), size, 5)
    assert moved.max() < size
    assert len(np.unique(moved)) == 100_000


@pytest.mark.parametrize("size", range(2, 9))
def test_tail_classes_shuffle_uniformly(size):
    orders = math.factorial(size)
    keys = hashed(size, np.arange(max(10 * orders, 5000)))[:, None]
    shuffles = permute(np.arange(size) + 0 * keys, size, keys) @ size ** np.arange(size)
    _, counts = np.unique(shuffles, return_counts=True)
    assert chisquare(np.pad(counts, (0, orders - len(counts)))).pvalue > 1e-3


@pytest.mark.parametrize("size", [17, 33, 1000])
def test_every_place_is_equally_likely(size):
    keys = hashed(1, np.arange(100_000))
    assert chisquare(np.bincount(permute(np.full(len(keys), size - 1), size, keys))).pvalue > 1e-3


@given(size=st.integers(1, 40) | st.integers(1, 2**31 - 1), key=st.integers(0, 2**32 - 1))
def test_unpermute_is_the_inverse(size, key):
    positions = np.arange(max(size - 500, 0), size)
    assert np.array_equal(unpermute(permute(positions, size, key), size, key), positions)

import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.stats import chisquare

import lightning_sampling as ls
from lightning_sampling.engine.arrays import GuidedSearch
from lightning_sampling.engine.quotas import Quotas
from lightning_sampling.engine.schedules import NAMED
from lightning_sampling.engine.shuffle import hashed, permute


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


@given(
    weights=st.lists(st.floats(0, 50), min_size=1, max_size=50).filter(lambda w: sum(w) > 1e-3),
    batch=st.integers(1, 99),
)
def test_quotas_are_never_negative_and_fill_the_batch(weights, batch):
    quotas = np.diff(Quotas(np.array(weights), batch, key=0).after(np.arange(200)), axis=0)
    assert quotas.min() >= 0
    assert (quotas.sum(axis=1) == batch).all()
    assert not quotas[:, np.array(weights) == 0].any()


@given(
    sizes=st.lists(st.integers(0, 500), min_size=1, max_size=50).filter(any),
    cells=st.integers(1, 999),
)
def test_guided_search_is_searchsorted(sizes, cells):
    edges, points = np.cumsum(sizes) - 1, np.arange(sum(sizes))
    assert np.array_equal(GuidedSearch(edges, cells)(points), edges.searchsorted(points))


@pytest.mark.parametrize(
    ("curve", "epochs", "expected"),
    [
        (ls.Linear(), 6, [0, 0.2, 0.4, 0.6, 0.8, 1, 1]),
        (ls.Linear(bend=3), 5, [0, 0.5, 0.75, 0.9, 1, 1]),
        (ls.Sawtooth(), 9, [0, 0.5, 1] * 3 + [1]),
        (ls.Triangle(), 9, [0, 0.5, 1, 1, 0.5, 0, 0, 0.5, 1, 1]),
        (ls.Switch(0.75), 4, [0, 0, 0, 1, 1]),
        (ls.Halving(gap=2), 6, [1, 1, 0.5, 0.5, 0.25]),
        (ls.Harmonic(gap=2), 6, [1, 1, 0.5, 0.5, 1 / 3]),
        (ls.Geometric(root=8), 4, [1, 0.5, 0.25, 0.125, 0.125]),
    ],
)
def test_schedules(curve, epochs, expected):
    assert [curve(epoch, epochs) for epoch in range(len(expected))] == pytest.approx(expected)


@pytest.mark.parametrize("name", NAMED)
def test_schedules_are_defined_for_any_run_length(name):
    assert all(
        0 <= NAMED[name](epoch, epochs) <= 1 for epochs in range(1, 20) for epoch in range(25)
    )

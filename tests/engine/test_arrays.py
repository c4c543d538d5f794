import numpy as np
from hypothesis import given, strategies as st

from lightning_sampling.engine.arrays import GuidedSearch


@given(
    sizes=st.lists(st.integers(0, 500), min_size=1, max_size=50).filter(any),
    cells=st.integers(1, 999),
)
def test_guided_search_is_searchsorted(sizes, cells):
    edges, points = np.cumsum(sizes) - 1, np.arange(sum(sizes))
    assert np.array_equal(GuidedSearch(edges, cells)(points), edges.searchsorted(points))

import numpy as np
from hypothesis import given, strategies as st

from lightning_sampling.engine.quotas import Quotas


@given(
    weights=st.lists(st.floats(0, 50), min_size=1, max_size=50).filter(lambda w: sum(w) > 1e-3),
    batch=st.integers(1, 99),
)
def test_quotas_are_never_negative_and_fill_the_batch(weights, batch):
    quotas = np.diff(Quotas(np.array(weights), batch, key=0).after(np.arange(200)), axis=0)
    assert quotas.min() >= 0
    assert (quotas.sum(axis=1) == batch).all()
    assert not quotas[:, np.array(weights) == 0].any()

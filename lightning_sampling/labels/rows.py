"""Which rows of the datasets inside it a wrapper's rows are."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.labels.views import unwrapped

_FOLLOWED: ContextVar[Any] = ContextVar("followed", default=None)


@contextmanager
def following(dataset: Any) -> Iterator[None]:
    """Within this, a column for the whole of what `dataset` is a `Subset` of gives just its rows.

    So a sampler's factory may hold weights or groups for data that is split only later.
    """
    token = _FOLLOWED.set(dataset)
    try:
        yield
    finally:
        _FOLLOWED.reset(token)


def followed_dataset() -> Any:
    return _FOLLOWED.get()


def followed_rows(length: int) -> Ints | None:
    """The rows to take of a column of this length, or None for all."""
    dataset, rows = unwrapped(_FOLLOWED.get()), None
    while isinstance(dataset, Subset) and len(dataset) != length:
        indices = np.asarray(dataset.indices, np.int64)
        dataset, rows = unwrapped(dataset.dataset), indices if rows is None else indices[rows]
    return rows if rows is not None and len(dataset) == length else None


def row_identities(dataset: Any) -> Ints:
    """A number for each sample, which stays its own when a `Subset` or a source grows."""
    dataset = unwrapped(dataset)
    if isinstance(dataset, Subset):
        return row_identities(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        parts = [row_identities(part) for part in dataset.datasets]
        return np.concatenate([part * len(parts) + at for at, part in enumerate(parts)])
    return np.arange(len(dataset))


def positions_in(old: Ints, new: Ints) -> Ints:
    """Where each of the `new` identities is among the `old`, or -1."""
    order = old.argsort()
    found = order[old.searchsorted(new, sorter=order).clip(max=len(old) - 1)]
    return np.where(old[found] == new, found, -1)

"""Read a whole batch in one indexing operation, through any nesting of wrappers.

A dataset opts in with `read_batch(indices)`, which returns what collating those samples would: a
list or a dict of tensors. Torch's `__getitems__` cannot serve, as it must return single samples.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lightning_sampling.data.arrays import ArrayDataset
from lightning_sampling.engine.arrays import Ints

ReadBatch = Callable[[Ints], Any]


def batch_reader(dataset: Any) -> ReadBatch | None:
    """A function from indices to a collated batch, or None if samples must be read one by one."""
    reader = _sample_reader(type(dataset))
    if reader is TensorDataset:
        dense = all(tensor.layout == torch.strided for tensor in dataset.tensors)
        return partial(_read_tensors, dataset.tensors) if dense else None
    if reader is Subset:
        inner = batch_reader(dataset.dataset)
        return inner and partial(_read_subset, inner, np.asarray(dataset.indices, np.int64))
    if reader is ConcatDataset:
        parts = [batch_reader(part) for part in dataset.datasets]
        starts = np.array([0, *dataset.cumulative_sizes[:-1]])
        return partial(_read_parts, parts, starts) if all(parts) else None
    return dataset.read_batch if "read_batch" in vars(reader) else None


def is_plain_storage(dataset: Any) -> bool:
    """Whether reading only copies stored values, and so draws no random numbers."""
    reader = _sample_reader(type(dataset))
    if reader is Subset:
        return is_plain_storage(dataset.dataset)
    if reader is ConcatDataset:
        return all(map(is_plain_storage, dataset.datasets))
    return reader in (TensorDataset, ArrayDataset)


def _sample_reader(kind: type) -> type:
    """The class that has the last word on reading: a subclass may add a transform to its parent."""
    methods = {"read_batch", "__getitem__", "__getitems__"}
    return next((base for base in kind.__mro__ if methods & vars(base).keys()), kind)


def _read_tensors(tensors: Sequence[torch.Tensor], indices: Ints) -> list[torch.Tensor]:
    rows = torch.from_numpy(indices)
    return [tensor.index_select(0, rows.to(tensor.device)) for tensor in tensors]


def _read_subset(inner: ReadBatch, rows: Ints, indices: Ints) -> Any:
    return inner(rows.take(indices))


def _read_parts(parts: Sequence[Any], starts: Ints, indices: Ints) -> Any:
    order = indices.argsort()
    runs = np.split(indices[order], indices[order].searchsorted(starts[1:]))
    pieces = [
        read(run - start) for read, run, start in zip(parts, runs, starts, strict=True) if len(run)
    ]
    return _merge(pieces, torch.from_numpy(order.argsort()))


def _merge(pieces: Sequence[Any], order: torch.Tensor) -> Any:
    if isinstance(pieces[0], torch.Tensor):
        return torch.cat(list(pieces))[order]
    if isinstance(pieces[0], Mapping):
        return {key: _merge([piece[key] for piece in pieces], order) for key in pieces[0]}
    return [_merge(field, order) for field in zip(*pieces, strict=True)]

"""Read a whole batch in one indexing operation, through any nesting of wrappers.

A dataset opts in with `read_batch(indices)`, which returns what collating those samples would: a
list or a dict of tensors. Torch's `__getitems__` cannot serve, as it must return single samples.
"""

from collections.abc import Callable, Mapping, Sequence, Sized
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from lightning_sampling.data.arrays import ArrayDataset, gathered
from lightning_sampling.data.hugging_face import ArrowReader, is_hugging_face
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError

ReadBatch = Callable[[Ints], Any]


class Unfinished(NamedTuple):
    """A batch whose first tensor travels in a small form, which `finish` makes the real one."""

    tensors: list[torch.Tensor]
    finish: Callable[[torch.Tensor], torch.Tensor]


def batch_reader(dataset: Any, is_part: bool = False) -> ReadBatch | None:
    """A function from indices to a collated batch, or None if samples must be read one by one.

    That of a part of a concatenation must give plain tensors.
    """
    reader = _sample_reader(type(dataset))
    if reader is TensorDataset:
        dense = all(tensor.layout == torch.strided for tensor in dataset.tensors)
        return partial(_read_tensors, dataset.tensors) if dense else None
    if reader is Subset:
        inner = batch_reader(dataset.dataset, is_part)
        return inner and partial(_read_subset, inner, _rows_of(dataset))
    if reader is ConcatDataset:
        parts = [batch_reader(part, is_part=True) for part in dataset.datasets]
        starts = np.array([0, *dataset.cumulative_sizes[:-1]])
        names = getattr(dataset, "names", range(len(parts)))
        return partial(_read_parts, parts, names, starts) if all(parts) else None
    if is_hugging_face(reader) and not is_part:
        return ArrowReader(dataset)
    if "unfinished_reader" in vars(reader) and not is_part:
        unfinished: ReadBatch | None = dataset.unfinished_reader()
        return unfinished
    return dataset.read_batch if "read_batch" in vars(reader) else None


def stored_arrays(dataset: Any) -> tuple[Sequence[Any], Ints | None] | None:
    """If its samples are just rows of some arrays: those, and which rows, unless it is all."""
    reader = _sample_reader(type(dataset))
    if reader is Subset and (inner := stored_arrays(dataset.dataset)):
        rows = _rows_of(dataset)
        return inner[0], rows if inner[1] is None else inner[1].take(rows)
    if reader is TensorDataset and all(t.layout == torch.strided for t in dataset.tensors):
        return dataset.tensors, None
    return (dataset.arrays, None) if reader is ArrayDataset else None


def is_plain_storage(dataset: Any) -> bool:
    """Whether reading only copies stored values, and so draws no random numbers."""
    reader = _sample_reader(type(dataset))
    if reader is Subset:
        return is_plain_storage(dataset.dataset)
    if reader is ConcatDataset:
        return all(map(is_plain_storage, dataset.datasets))
    return reader in (TensorDataset, ArrayDataset)


def hugging_face_below(dataset: Any) -> Any:
    """The Hugging Face dataset that it is, or is a `Subset` of; or None."""
    if (reader := _sample_reader(type(dataset))) is Subset:
        return hugging_face_below(dataset.dataset)
    return dataset if is_hugging_face(reader) else None


def _rows_of(subset: Subset[Any]) -> Ints:
    """An index below 0 counts from the end."""
    rows, whole = np.asarray(subset.indices, np.int64), cast(Sized, subset.dataset)
    return rows if rows.min(initial=0) >= 0 else np.where(rows < 0, rows + len(whole), rows)


def _sample_reader(kind: type) -> type:
    """The class that has the last word on reading: a subclass may add a transform to its parent."""
    methods = {"read_batch", "__getitem__", "__getitems__"}
    return next((base for base in kind.__mro__ if methods & vars(base).keys()), kind)


def _read_tensors(tensors: Sequence[torch.Tensor], indices: Ints) -> list[torch.Tensor]:
    return [gathered(tensor, indices) for tensor in tensors]


def _read_subset(inner: ReadBatch, rows: Ints, indices: Ints) -> Any:
    return inner(rows.take(indices))


def _read_parts(parts: Sequence[Any], names: Sequence[Any], starts: Ints, indices: Ints) -> Any:
    order = indices.argsort()
    owners = starts.searchsorted(indices[order], side="right") - 1
    present, firsts = np.unique(owners, return_index=True)
    runs = np.split(indices[order] - starts[owners], firsts[1:])
    pieces = [parts[part](run) for part, run in zip(present.tolist(), runs, strict=True)]
    try:
        return _merge(pieces, torch.from_numpy(order.argsort()))
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        forms = {
            _form(piece): names[part] for piece, part in zip(pieces, present.tolist(), strict=True)
        }
        if len(forms) == 1:
            raise
        found = " and ".join(f"{name!r} has {form}" for form, name in islice(forms.items(), 2))
        raise SamplingError(
            f"The sources' samples differ in their fields or shapes: {found}. Give all the same "
            "fields, and pad those that vary with Collate(pad=...)."
        ) from error


def _form(piece: Any) -> str:
    if isinstance(piece, torch.Tensor):
        return str(tuple(piece.shape[1:]))
    if isinstance(piece, Mapping):
        return str({key: _form(piece[key]) for key in sorted(piece)})
    return f"[{', '.join(map(_form, piece))}]"


def _merge(pieces: Sequence[Any], order: torch.Tensor) -> Any:
    if isinstance(pieces[0], torch.Tensor):
        return torch.cat(list(pieces))[order]
    if isinstance(pieces[0], Mapping):
        keys = dict.fromkeys(key for piece in pieces for key in piece)
        return {key: _merge([piece[key] for piece in pieces], order) for key in keys}
    return [_merge(field, order) for field in zip(*pieces, strict=True)]

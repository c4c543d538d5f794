"""Read a batch of a Hugging Face dataset straight from its Arrow columns."""

from typing import Any

import numpy as np
import torch

from lightning_sampling.data.collate import Collate
from lightning_sampling.data.tables.formats import pa
from lightning_sampling.engine.arrays import Array, Ints, starts_of


def is_hugging_face(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == ("datasets.arrow_dataset", "Dataset")


class ArrowReader:
    """Gives what collating the samples would. Columns of text, of numbers, and of equally long
    lists of numbers are read directly; any others, and any transform, through the dataset."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._format: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_dataset": self._dataset, "_format": None}  # Views would be pickled as copies.

    def __call__(self, indices: Ints) -> Any:
        if self._format != (current := self._dataset.format):
            self._open(current)
        if not self._columns:
            return _collated(self._dataset, indices)
        rows = indices if self._rows is None else self._rows.take(indices)
        order = rows.argsort()  # A file is read from its start to its end.
        back = order.argsort()
        batch = {name: column.read(rows[order], back) for name, column in self._columns.items()}
        if self._others is not None:
            batch |= _collated(self._others, indices)
        return {name: batch[name] for name in self._names}

    def _open(self, current: dict[str, Any]) -> None:
        dataset, self._format = self._dataset, current
        self._columns: dict[str, _Numbers | _Texts] = {}
        if current["type"] not in (None, "torch", "numpy") or current["format_kwargs"]:
            return
        # One sample, read the usual way, shows what the format makes of each column.
        example = _collated(dataset, np.zeros(1, np.int64))
        for name, like in example.items():
            chunks = [chunk for chunk in dataset.data.column(name).chunks if len(chunk)]
            if (column := _column_of(chunks, like)) is not None:
                self._columns[name] = column
        self._names = list(example)
        others = [name for name in example if name not in self._columns]
        self._others = dataset.select_columns(others) if others else None
        order = dataset._indices  # After a shuffle, a filter or a split.
        self._rows = None if order is None else np.asarray(order.column(0), np.int64)


class _Numbers:
    """`parts` are views of a column's chunks, with a row for each sample."""

    def __init__(self, parts: list[Array], like: Any) -> None:
        # A copy of single numbers is small, and spares each batch a look-up for each row.
        self._parts = [np.concatenate(parts)] if parts[0].ndim == 1 else parts
        self._starts, self._like = starts_of(np.array([*map(len, self._parts)])), like

    def read(self, rows: Ints, back: Ints) -> Any:
        """`rows` are sorted, and `back` puts them in the batch's order."""
        if len(parts := self._parts) == 1:
            values = parts[0].take(rows, axis=0)
        else:
            owners = self._starts.searchsorted(rows, side="right") - 1
            places = zip(owners.tolist(), (rows - self._starts[owners]).tolist(), strict=True)
            values = np.array([parts[owner][place] for owner, place in places])
        values = values.take(back, axis=0)
        if isinstance(self._like, torch.Tensor):
            return torch.from_numpy(values).to(self._like.dtype)
        return values.tolist()


class _Texts:
    """Arrow keeps a chunk's texts end to end in UTF-8, and before them a buffer of their edges."""

    def __init__(self, chunks: list[Any]) -> None:
        kind = np.int32 if chunks[0].type == pa.string() else np.int64
        self._bytes = [memoryview(chunk.buffers()[2] or b"") for chunk in chunks]
        self._starts = starts_of(np.array([*map(len, chunks)]))
        self._edges = np.concatenate(
            [np.frombuffer(c.buffers()[1], kind, c.offset + len(c) + 1)[c.offset :] for c in chunks]
        )

    def read(self, rows: Ints, back: Ints) -> list[str]:
        owners = self._starts.searchsorted(rows, side="right") - 1
        starts, stops = (self._edges.take(rows + owners + side).tolist() for side in (0, 1))
        places = zip(owners.tolist(), starts, stops, strict=True)
        texts = [str(self._bytes[owner][start:stop], "utf-8") for owner, start, stop in places]
        return [texts[at] for at in back.tolist()]


def _collated(dataset: Any, indices: Ints) -> Any:
    return Collate()(dataset.__getitems__(indices.tolist()))


def _column_of(chunks: list[Any], like: Any) -> _Numbers | _Texts | None:
    if any(chunk.null_count for chunk in chunks):
        return None
    if chunks[0].type in (pa.string(), pa.large_string()):
        return _Texts(chunks) if type(like[0]) is str else None
    parts: list[Any] = [*map(_as_array, chunks)]
    if any(part is None for part in parts) or len({part.shape[1:] for part in parts}) > 1:
        return None
    return _Numbers(parts, like)


def _as_array(chunk: Any) -> Array | None:
    types, kind = pa.types, chunk.type
    if types.is_uint64(kind):  # Its values decide a batch's type.
        return None
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return None if chunk.null_count else np.asarray(chunk)
    if chunk.null_count or not (types.is_list(kind) or types.is_fixed_size_list(kind)):
        return None
    if types.is_list(kind) and np.ptp(np.diff(chunk.offsets)):
        return None
    values = _as_array(chunk.flatten())
    if values is None or not values.size:
        return None
    return values.reshape(len(chunk), -1, *values.shape[1:])

"""Find out how a `collate_fn` has rearranged its samples, by recognising their values."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_sampling.engine.arrays import Ints

_SPREAD = 61
_SCALARS = (int, float, str, np.generic)


class Mark(NamedTuple):
    """A value of each sample: a scalar, a length, or a spread of its first `prefix` rows."""

    values: list[Any]
    prefix: int | None = None


def marks_of(samples: Sequence[Any]) -> list[Mark]:
    """The most telling first. Take them before collating, which may change the samples."""
    columns = zip(*map(_leaves, samples), strict=False)
    marks = [mark for column in columns for mark in _marks(column)]
    varied = [mark for mark in marks if len(set(mark.values)) > 1]
    return sorted(varied, key=lambda mark: -len(set(mark.values)))


def row_order(marks: Sequence[Mark], batch: Any) -> Ints | None:
    """The sample that each row of the batch is. None if they are in order, for all that shows."""
    if not marks:
        return None
    size, fields = len(marks[0].values), list(_leaves(batch))
    before: list[tuple[Any, ...]] = [()] * size
    after = before
    for values, prefix in marks:
        found = [_column(field, prefix, size) for field in fields]
        for column in [values] if values in found else filter(None, found):
            # A field that only happens to hold the same values disagrees with the better marks.
            joined = [list(zip(*pair, strict=True)) for pair in ((before, values), (after, column))]
            if Counter(joined[0]) == Counter(joined[1]):
                before, after = joined
                break
    if before == after:
        return None
    waiting: dict[Any, deque[int]] = defaultdict(deque)
    for sample, key in enumerate(before):
        waiting[key].append(sample)
    return np.array([waiting[key].popleft() for key in after])


def _leaves(value: Any) -> Iterator[Any]:
    """A list of scalars of one type is one leaf."""
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple | list) and not _is_flat(value):
        for part in value:
            yield from _leaves(part)
    else:
        yield value


def _is_flat(value: Any) -> bool:
    kinds = set(map(type, value)) if isinstance(value, list) else set()
    return len(kinds) == 1 and issubclass(kinds.pop(), _SCALARS)


def _marks(column: Sequence[Any]) -> Iterator[Mark]:
    if all(
        isinstance(value, _SCALARS) or (_is_dense(value) and not value.ndim) for value in column
    ):
        yield Mark([value.item() if hasattr(value, "item") else value for value in column])
    elif all(isinstance(value, list) or (_is_dense(value) and value.ndim) for value in column):
        yield Mark(lengths := [len(value) for value in column])
        if prefix := min(lengths):
            yield Mark([_spread(value[:prefix]) for value in column], prefix)


def _column(field: Any, prefix: int | None, size: int) -> list[Any] | None:
    """A field's values in the form of a mark, if it has that form."""
    if not _is_dense(field) or field.shape[:1] != (size,):
        return field if prefix is None and _is_flat(field) and len(field) == size else None
    if prefix is None:
        return list(field.reshape(size).tolist()) if math.prod(field.shape) == size else None
    has_rows = field.ndim > 1 and prefix <= field.shape[1]
    return list(map(_spread, field[:, :prefix])) if has_rows else None


def _is_dense(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.layout == torch.strided and not value.is_nested
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufU"


def _spread(rows: Any) -> tuple[Any, ...]:
    """Values from all over, so that a patch pasted from another sample does not pass for it."""
    flat = rows if isinstance(rows, list) else rows.reshape(-1)
    some = flat[:: len(flat) // _SPREAD + 1]
    return (
        tuple(v for v in some if isinstance(v, _SCALARS))
        if isinstance(some, list)
        else tuple(some.tolist())
    )

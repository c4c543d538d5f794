"""Array types, and helpers that keep work on long arrays small."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Array = NDArray[Any]

CHUNK = 1 << 18


def chunks(length: int, size: int = CHUNK) -> Iterator[slice]:
    """Cover `range(length)` in slices, so that temporaries stay in the cache."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def count_codes(codes: Ints, size: int, weights: Floats | None = None) -> Array:
    """`np.bincount`, without its 8-byte copy of every code."""
    totals: Array = np.zeros(size, np.int64 if weights is None else np.float64)
    for part in chunks(len(codes), max(CHUNK, size)):
        totals += np.bincount(codes[part], None if weights is None else weights[part], size)
    return totals


def stable_order(codes: Ints) -> Ints:
    """A stable argsort of values that are not negative. NumPy's own is only fast up to 16 bits."""
    if codes.itemsize <= 2 or (codes.itemsize > 4 and codes.max(initial=0) >> 32):
        return codes.argsort(kind="stable")
    packed: Array = codes.astype(np.uint64) << 32
    packed |= np.arange(len(codes), dtype=np.uint64)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed.view(np.int64)


def occurrences(codes: Ints, counts: Ints) -> Ints:
    """For each code, how often it has come before. `counts` has how often each comes in all."""
    nth = np.empty(codes.size, np.int64)
    order = stable_order(codes.ravel().astype(np.min_scalar_type(len(counts))))
    nth[order] = np.arange(codes.size) - starts_of(counts).repeat(counts)
    return nth.reshape(codes.shape)


def starts_of(sizes: Ints) -> Ints:
    """Where each run begins when runs of these sizes are laid end to end."""
    starts: Ints = np.cumsum(sizes, dtype=np.int64) - sizes
    return starts


def checksum(array: Array) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(array).data):08x}"


class GuidedSearch:
    """`np.searchsorted(edges, points)` in constant expected time a point.

    A table over equal cells gives each point a first guess, and only wrong guesses are bisected
    (the guide-table method of Chen and Asau, 1974). No point may lie past the last edge.
    """

    def __init__(self, edges: Array, cells: int) -> None:
        self.edges = edges
        self._scale = cells / (float(edges[-1]) or 1.0)
        widths = np.diff(np.maximum(self._cell(edges), 0), prepend=-1)
        self._guide = np.repeat(np.arange(len(edges), dtype=np.int32), widths)

    def _cell(self, points: Array) -> Ints:
        return (points * self._scale).astype(np.intp)

    def __call__(self, points: Array) -> Ints:
        found = self._guide.take(self._cell(points)).astype(np.intp, order="C")
        wrong = np.flatnonzero(self.edges.take(found) < points)
        found.ravel()[wrong] = self.edges.searchsorted(points.take(wrong))
        return found

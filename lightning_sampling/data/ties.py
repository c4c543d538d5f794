"""Find the rows that a split must keep on one side: copies, and those that share an id.

A tie is a number for each row. Rows with the same number belong together; -1 ties nothing.
"""

import filecmp
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from itertools import combinations
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Array, Ints, count_codes
from lightning_sampling.engine.shuffle import shuffled_range
from lightning_sampling.errors import SamplingError, warn_about_data

Column = Callable[[Ints], Array]
"""Gives a number for each of some rows."""

_ODD = np.uint64(0x9E3779B97F4A7C15)
_GLIMPSE = 64
_LARGEST_PART = 1 / 3


def identical_rows(size: int, columns: Sequence[Column]) -> Ints:
    """The tie of rows that agree in every column. A row is read only while it may have a copy."""
    rows, keys = np.arange(size), np.zeros(size, np.uint64)
    for done, column in enumerate(columns, 1):
        keys ^= (column(rows).astype(np.float64) + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0.
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= _ODD
        if done == len(columns) or done.bit_count() == 1:
            repeats = _repeats(keys, roughly=done < len(columns))
            rows, keys = rows[repeats], keys[repeats]
            if not len(rows):
                break
    tie = np.full(size, -1, np.int32)
    tie[rows] = np.unique(keys, return_inverse=True)[1]
    return tie


def copied_rows(size: int, columns: Sequence[Column]) -> Ints:
    """As `identical_rows`, unless there are so few possible rows that they repeat by chance.

    New data would then repeat them too, and to keep them apart would test on unseen ones alone.
    """
    if (tie := identical_rows(size, columns)).max() < 0:
        return tie
    distinct = np.union1d(np.flatnonzero(tie < 0), np.unique(tie, return_index=True)[1])
    chance_twins = float(len(distinct))  # Of one row, if the columns were independent.
    for column in columns:
        shares = np.unique(column(distinct), return_counts=True)[1] / len(distinct)
        if (chance_twins := chance_twins * (shares**2).sum()) < 0.5:
            return tie
    return np.full_like(tie, -1)


def copies_in_array(array: Array) -> Ints:
    def column(place: int, rows: Ints) -> Array:
        values: Array = array[(rows, *np.unravel_index(place, array.shape[1:]))]
        return values

    def whole(rows: Ints) -> Array:
        return np.array([digest(array[row].tobytes()) for row in rows.tolist()])

    # In a shuffled order, since the first pixels of many images are all alike.
    places = shuffled_range(array[0].size, 0)
    columns: list[Column] = [partial(column, place) for place in places[:_GLIMPSE].tolist()]
    return copied_rows(len(array), columns + [whole] * (len(places) > _GLIMPSE))


def digest(contents: bytes) -> int:
    """Small enough for a float to hold."""
    return int.from_bytes(sha256(contents).digest()[:6])


def tied_groups(ties: Mapping[str, Ints], groups: Ints | None) -> Ints | None:
    """Merge `groups` until none is tied to another. Each tie's name ends "rows share ...".

    A tie that would put over a third of the rows in one group cannot be split by.
    """
    for name, tie in sorted(ties.items(), key=lambda item: -item[1].max()):  # The finest first.
        if (top := tie.max()) < 0:
            continue
        sizes = count_codes(tie[tie >= 0], top + 1)[tie] * (tie >= 0)
        most = max(_LARGEST_PART * len(tie), 0 if groups is None else np.bincount(groups).max())
        if (is_tied := (sizes > 1) & (sizes <= most)).any():
            merged = _merged(np.arange(len(tie)) if groups is None else groups, tie, is_tied)
            if np.bincount(merged).max() > most:
                is_tied[:] = False
            elif groups is None or merged.max() < groups.max():
                groups = merged
                warn_about_data(
                    f"{is_tied.sum():,} rows share {name} with another, and stay on one side of "
                    "the split with it. keep_together=false splits them."
                )
        if loose := np.count_nonzero((sizes > 1) & ~is_tied):
            warn_about_data(
                f"{loose:,} rows share {name}, in sets too large to keep on one side of the split."
            )
    return groups


def warn_of_overlap(ties: Mapping[str, Ints], is_held_out: Array) -> None:
    """For a split that the user gave, which is theirs to change."""
    for name, tie in ties.items() if is_held_out.any() else ():
        if shared := np.isin(tie[is_held_out & (tie >= 0)], tie[~is_held_out]).sum():
            warn_about_data(
                f"In the split that you gave, {shared:,} held-out rows share {name} with a "
                "training row, which may flatter the scores."
            )


def refuse_same_file(sources: Mapping[str, Any]) -> None:
    for (split, one), (other_split, other) in combinations(sources.items(), 2):
        same = one is other
        if all(isinstance(path, str | os.PathLike) for path in (one, other)):
            paths = [os.path.realpath(os.path.expanduser(path)) for path in (one, other)]
            are_files = all(map(os.path.isfile, paths))
            same = paths[0] == paths[1] or (are_files and filecmp.cmp(paths[0], paths[1], False))
        if same:
            raise SamplingError(
                f"The {other_split} data are the {split} data, so their scores would mean nothing. "
                f"Give other data, or unset {other_split}_path to have a part held out."
            )


def _repeats(keys: Array, roughly: bool) -> Array:
    """If a rough answer will do and many repeat, all are said to: to find them would cost more."""
    ordered = np.sort(keys)
    if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        return np.zeros(len(keys), bool)
    if roughly and len(repeated) > max(len(keys) / 20, 100_000):
        return np.ones(len(keys), bool)
    found: Array = repeated.take(repeated.searchsorted(keys), mode="clip") == keys
    return found


def _merged(groups: Ints, tie: Ints, is_tied: Array) -> Ints:
    # SciPy takes a fifth of a second to import, and most data have no ties.
    from scipy.sparse import coo_array, csgraph

    count = int(groups.max()) + 1
    edges = groups[is_tied], count + tie[is_tied]
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=[count + tie.max() + 1] * 2)
    merged: Ints = csgraph.connected_components(graph, directed=False)[1][groups]
    return merged

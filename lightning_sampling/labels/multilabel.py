"""Several labels a sample, and the two formulas that balance such data."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import (
    Array,
    Floats,
    Ints,
    checksum,
    chunks,
    count_codes,
    starts_of,
)
from lightning_sampling.engine.strata import OverlappingStrata, Strata
from lightning_sampling.errors import SamplingError, number, one_of, within_limit
from lightning_sampling.labels.encoding import Labels, encode
from lightning_sampling.labels.ignoring import ignored_classes


@dataclass(frozen=True, eq=False)
class MultiLabels:
    """The distinct (sample, class) pairs, in sample order: pair i is `rows[i]` and `tags[i]`."""

    size: int
    rows: Ints
    tags: Labels

    def __len__(self) -> int:
        return self.size

    @property
    def fingerprint(self) -> str:
        return f"{self.tags.fingerprint}-{checksum(self.rows)}"

    def named(self, names: Sequence[Any] | None) -> "MultiLabels":
        return MultiLabels(self.size, self.rows, self.tags.named(names))

    def take(self, rows: Ints) -> "MultiLabels":
        lengths = count_codes(self.rows, self.size)
        kept = lengths[rows]
        pairs = np.repeat(starts_of(lengths)[rows] - starts_of(kept), kept) + np.arange(kept.sum())
        return MultiLabels(len(rows), _row_numbers(kept), self.tags.take(pairs))

    @staticmethod
    def join(parts: Sequence["MultiLabels"]) -> "MultiLabels":
        sizes = np.array([part.size for part in parts])
        rows = [part.rows + int(start) for part, start in zip(parts, starts_of(sizes), strict=True)]
        tags = Labels.join([part.tags for part in parts])
        return MultiLabels(int(sizes.sum()), np.concatenate(rows), tags)

    def without(self, ignore: Collection[Any] | None) -> "MultiLabels":
        """Drop the ignore labels. A sample that has no other is then unlabelled."""
        if not (ignored := ignored_classes(self.tags, ignore)).any():
            return self
        kept = np.flatnonzero(~ignored[self.tags.codes])
        return MultiLabels(self.size, self.rows[kept], self.tags.take(kept))

    def matrix(self) -> Array:
        """A row for each sample, with 1 for each of its classes."""
        shape = self.size, len(self.tags.classes)
        within_limit("rows times labels", shape[0] * shape[1], "Use fewer labels.", 10**10)
        matrix = np.zeros(shape, np.uint8)
        matrix[self.rows, self.tags.codes] = 1
        return matrix

    def strata(self) -> Strata:
        """For each class, the samples that contain it."""
        if not len(self.rows):
            raise SamplingError("No sample has a label, so there is nothing to balance.")
        pairs = Strata.from_codes(self.tags.codes, len(self.tags.classes))
        assert pairs.members is not None
        for part in chunks(len(self.rows)):
            pairs.members[part] = self.rows.take(pairs.members[part])
        return OverlappingStrata(pairs.sizes, pairs.members, self.size)


def encode_multilabel(values: Any) -> MultiLabels:
    """Encode lists of labels, a dense or sparse multi-hot matrix, or one label a sample."""
    if isinstance(values, MultiLabels):
        return values
    if isinstance(values, Labels):
        return MultiLabels(len(values), np.arange(len(values), dtype=np.int32), values)
    if hasattr(values, "nonzero") and len(values.shape) == 2:
        return _from_matrix(values)
    rows = values if isinstance(values, np.ndarray | list) else list(values)
    if len(rows) and len(shape := getattr(rows[0], "shape", ())) > 1:
        raise SamplingError(
            f"A sample's labels have the shape {tuple(shape)}, like a segmentation mask. Give the "
            "classes that each sample contains: [np.unique(mask) for mask in masks]."
        )
    if not any(isinstance(row, Iterable) and not isinstance(row, str) for row in rows[:1]):
        return encode_multilabel(encode(values))
    if None in (kinds := [row if row is None else True for row in rows]):
        raise SamplingError(f"The labels of row {kinds.index(None)} are missing: use [] for none.")
    lists = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    tags = encode(list(chain.from_iterable(lists)))
    if lengths.min() == lengths.max() > 2 and set(tags.classes) == {0, 1}:
        # Three or more labels from {0, 1} in every row are a multi-hot matrix, written as lists.
        return _from_matrix(np.array(lists))
    return distinct_pairs(len(lists), _row_numbers(lengths), tags)


def repeat_factors(
    labels: MultiLabels, threshold: float, rounding: str = "stochastic", unlabelled: str = "keep"
) -> Floats:
    """The largest sqrt(threshold / frequency) of a sample's classes (Gupta et al., CVPR 2019).

    >>> repeat_factors(encode_multilabel([["a"], ["a"], [], ["a", "b"]]), threshold=1).round(2)
    array([1.15, 1.15, 1.  , 2.  ], dtype=float32)
    """
    rarity = number("threshold", threshold, 0, 1) * labels.size
    factors = np.ones(labels.size, np.float32)
    of_class = np.sqrt(rarity / labels.tags.counts).astype(np.float32)
    for part in chunks(len(labels.rows)):
        np.maximum.at(factors, labels.rows[part], of_class.take(labels.tags.codes[part]))
    if one_of("unlabelled", unlabelled, ("keep", "class")) == "class":
        empty = count_codes(labels.rows, labels.size) == 0
        factors[empty] = max(1, np.sqrt(rarity / max(int(empty.sum()), 1)))
    if one_of("rounding", rounding, ("stochastic", "ceil")) == "ceil":
        np.ceil(factors, out=factors)
    return factors


def cbgs_factors(labels: MultiLabels) -> Floats:
    """Zhu et al., "Class-balanced Grouping and Sampling" (2019): expected draws of each sample."""
    strata = labels.strata()
    return strata.spread(np.full(len(strata), len(labels.rows) / len(strata)), slice(None))


def _row_numbers(lengths: Ints) -> Ints:
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def _from_matrix(matrix: Any) -> MultiLabels:
    rows, columns = matrix.nonzero()
    values = np.asarray(
        matrix.tocsr()[rows, columns] if hasattr(matrix, "tocsr") else matrix[rows, columns]
    )
    if (odd := np.flatnonzero(values != 1)).size:
        raise SamplingError(
            f"Row {rows[odd[0]]} of the multi-hot matrix holds {values.flat[odd[0]]}. "
            "Use only 0 and 1, or give a list of labels for each sample."
        )
    return distinct_pairs(matrix.shape[0], rows, encode(columns))


def distinct_pairs(size: int, rows: Ints, tags: Labels) -> MultiLabels:
    width = max(len(tags.classes), 1)
    pairs = np.sort(rows.astype(np.int64) * width + tags.codes)
    rows, codes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], width)
    tags = Labels(codes.astype(tags.codes.dtype), tags.classes, tags.names)
    return MultiLabels(size, rows.astype(np.int32), tags)

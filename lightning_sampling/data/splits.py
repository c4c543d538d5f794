"""Divide rows into training, validation and test sets, the same way in every process."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_sampling.data.ties import tied_groups, warn_of_overlap
from lightning_sampling.engine.arrays import Array, Ints, chunks, count_codes
from lightning_sampling.engine.shuffle import derive_key, hashed, permute
from lightning_sampling.engine.strata import Strata
from lightning_sampling.errors import SamplingError, listing, number, warn_about_data
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.multilabel import MultiLabels, encode_multilabel

SPLITS = ("train", "val", "test")
_SPELLINGS = {
    "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1,
    "test": 2, "testing": 2,
}  # fmt: skip


def split_number(name: object) -> int | None:
    return _SPELLINGS.get(str(name).strip().lower())


def split_numbers(column: Labels) -> Ints:
    """Read a column that names each row's split."""
    if unknown := [name for name in column.class_names if split_number(name) is None]:
        raise SamplingError(f"The split column holds {listing(unknown)}: use train, val or test.")
    return np.array(list(map(split_number, column.class_names)), np.uint8)[column.codes]


@dataclass(frozen=True)
class Splitter:
    """The parts of the rows to hold out. They are stratified by label unless split by time."""

    val: float = 0.15
    test: float = 0.15
    seed: int = 0

    def __post_init__(self) -> None:
        if number("val_size", self.val, most=1) + number("test_size", self.test, most=1) >= 1:
            raise SamplingError(
                f"val_size={self.val} and test_size={self.test} leave no training rows."
            )

    def __call__(
        self,
        labels: Labels | MultiLabels,
        groups: Labels | None = None,
        times: Array | None = None,
        given: Ints | None = None,
        ties: Mapping[str, Ints] | None = None,
    ) -> dict[str, Any]:
        """The rows of each split. A split that `given` lacks is cut from its training rows.

        That cut leaves the rows that `ties` join on one side: by time, that of the earliest.
        """
        if groups is not None and times is not None:
            raise SamplingError(
                "Split by group or by time, not both; for both, give a split column."
            )
        for name, column in {"groups": groups, "times": times, "splits": given}.items():
            if column is not None and len(column) != len(labels):
                raise SamplingError(f"There are {len(column):,} {name} for {len(labels):,} rows.")
        split = np.zeros(len(labels), np.uint8) if given is None else given.astype(np.uint8)
        if not (free := split == 0).any():
            raise SamplingError("No row is in the training split.")
        parts = [
            0 if (split == which).any() else part for which, part in ((1, self.val), (2, self.test))
        ]
        pairs = encode_multilabel(labels)
        warn_of_overlap(ties or {}, ~free)
        ties = {name: tie[free] for name, tie in (ties or {}).items()}
        if times is not None:
            split[free] = _by_time(times[free], parts)
            if (units := tied_groups(ties, None)) is not None:
                split[free] = _least(split[free], units, int(units.max()) + 1, len(SPLITS))[units]
        elif any(parts):
            units = None if groups is None else groups.take(np.flatnonzero(free)).codes
            units = tied_groups(ties, units)
            split[free] = self._by_label(labels, free, units, parts)
        if groups is not None:
            _check_apart(groups, split)
        _warn_of_gaps(pairs.tags, split[pairs.rows])
        return {name: np.flatnonzero(split == which) for which, name in enumerate(SPLITS)}

    def _by_label(
        self, labels: Labels | MultiLabels, free: Array, groups: Ints | None, parts: list[float]
    ) -> Ints:
        if groups is None and isinstance(labels, Labels):
            return _stratified(labels.codes[free], len(labels.classes), parts, self.seed)
        # A row or a group counts towards its rarest class, so that rare classes reach every split.
        pairs = encode_multilabel(labels)
        rarity = pairs.tags.counts.argsort(kind="stable").argsort()
        of_row = _least(rarity[pairs.tags.codes], pairs.rows, len(pairs), len(rarity))[free]
        groups = np.arange(len(of_row)) if groups is None else groups
        rarest = _least(of_row, groups, int(groups.max()) + 1, len(rarity))
        return _stratified(rarest, len(rarity) + 1, parts, self.seed)[groups]


def _least(values: Ints, owners: Ints, count: int, default: int) -> Ints:
    least = np.full(count, default)
    np.minimum.at(least, owners, values)
    return least


def _stratified(codes: Ints, classes: int, parts: list[float], seed: int) -> Ints:
    strata = Strata.from_codes(codes, classes)
    sizes = strata.sizes
    val, test = (np.maximum(np.rint(sizes * part), part > 0) for part in parts)
    big_enough = val + test < sizes
    val, test = val * big_enough, test * big_enough
    keys = hashed(derive_key(seed, "split"), np.arange(classes))
    split = np.empty(len(codes), np.uint8)
    assert strata.members is not None
    for part in chunks(len(codes), 1 << 16):
        rows = strata.members[part]
        owner = codes[rows]
        place = np.arange(part.start, part.stop) - strata.starts[owner]
        place = permute(place, sizes[owner], keys[owner])
        split[rows] = np.where(place < test[owner], 2, place < (val + test)[owner])
    return split


def _by_time(times: Array, parts: list[float]) -> Ints:
    """The latest rows are for testing. Rows of one moment stay together."""
    ordered = np.sort(times)
    if (gaps := np.flatnonzero(times != times)).size:
        raise SamplingError(
            f"{len(gaps):,} rows have no time, first row {gaps[0] + 1}: fill them in."
        )
    val_after, test_after = (
        ordered[max(round(len(times) * (1 - later)) - 1, 0)] for later in (sum(parts), parts[1])
    )
    split: Ints = (times > val_after).astype(np.uint8) + (times > test_after)
    if any(part and not (split == which).any() for which, part in enumerate(parts, 1)):
        raise SamplingError(
            "Too few distinct times to split by. Use a finer time, or a split column."
        )
    return split


def _check_apart(groups: Labels, split: Ints) -> None:
    seen_in = sum(
        count_codes(groups.codes[split == which], len(groups.classes)) > 0 for which in range(3)
    )
    if (shared := np.flatnonzero(np.asarray(seen_in) > 1)).size:
        names = listing((groups.classes[group] for group in shared), most=5)
        raise SamplingError(
            f"{len(shared):,} groups are in two splits ({names}): keep each in one."
        )


def _warn_of_gaps(labels: Labels, split: Ints) -> None:
    train, val, test = (
        count_codes(labels.codes[split == which], len(labels.classes)) for which in range(3)
    )
    names = np.array(labels.class_names, object)
    if (unscored := (val + test == 0) & split.any()).any():
        warn_about_data(
            f"{unscored.sum():,} class(es) are too small to split, and stay in training without "
            f"being scored: {listing(names[unscored], most=5)}."
        )
    if (unseen := train == 0).any():
        warn_about_data(
            f"{unseen.sum():,} class(es) have no training row: {listing(names[unseen], most=5)}."
        )

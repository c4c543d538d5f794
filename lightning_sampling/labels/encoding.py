"""One label a sample, as small integer codes and a sorted list of classes."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, checksum, chunks, count_codes
from lightning_sampling.errors import (
    ContinuousLabelsError,
    SamplingError,
    listing,
    number,
    within_limit,
)

_MAX_TABLE = 1 << 20
_FOR_SAMPLES = "If this is a list of samples, pass their labels=... to the DataModule."


@dataclass(frozen=True, eq=False)
class Labels:
    """Sample i has the label `classes[codes[i]]`. Every class has a sample.

    `names`, when present, are what users call those classes, and the labels are mere ids.
    """

    codes: Ints
    classes: list[Any]
    names: list[str] | None = None
    may_hold_ignored: bool = True
    """False makes -1 and -100 classes like any other."""

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def counts(self) -> Ints:
        return count_codes(self.codes, len(self.classes))

    @property
    def class_names(self) -> list[str]:
        return self.names or [str(label) for label in self.classes]

    @property
    def index_logits(self) -> bool:
        return all(isinstance(label, int) and label >= 0 for label in self.classes)

    def output_names(self) -> list[str]:
        """A name for each output of a model, those of absent labels included."""
        if not self.index_logits:
            return self.class_names
        names = dict(zip(self.classes, self.class_names, strict=True))
        return [names.get(label, str(label)) for label in range(self.classes[-1] + 1)]

    @cached_property
    def fingerprint(self) -> str:
        classes = zlib.crc32(repr(self.classes).encode())
        return f"{len(self.classes)} classes, checksum {checksum(self.codes)}-{classes:08x}"

    def named(self, names: Sequence[Any] | None) -> Self:
        """Attach a dataset's class names, if the labels are positions in that list."""
        if names is None or not all(type(c) is int and 0 <= c < len(names) for c in self.classes):
            return self
        return replace(self, names=[str(names[label]) for label in self.classes])

    def positions_in(self, others: Sequence[Any], by_name: bool = False) -> Ints:
        """Where each sample's label, or its name, is among some others; or -1."""
        position = {label: at for at, label in enumerate(others)}
        own = self.class_names if by_name else self.classes
        return np.array([position.get(label, -1) for label in own], np.int64)[self.codes]

    def take(self, rows: Ints) -> "Labels":
        kept = encode(self.codes[rows])
        names = self.names and [self.names[code] for code in kept.classes]
        return Labels(kept.codes, [self.classes[code] for code in kept.classes], names)

    @staticmethod
    def join(parts: Sequence["Labels"]) -> "Labels":
        classes, tables = merge_classes([part.classes for part in parts])
        codes = [table.take(part.codes) for table, part in zip(tables, parts, strict=True)]
        return Labels(np.concatenate(codes), classes, merge_names(classes, parts))


def encode(values: Any) -> Labels:
    """Encode integers, booleans or strings.

    >>> labels = encode(["dog", "cat", "dog"])
    >>> labels.classes, labels.codes.tolist()
    (['cat', 'dog'], [1, 0, 1])
    """
    within_limit("samples", len(values), "Split the data.")
    if isinstance(values, list | tuple) and values and isinstance(values[0], str):
        return _encode_objects(values)
    array = _as_column(values)
    if array.dtype.kind == "b":
        flags = _encode_integers(array.view(np.uint8))
        return replace(flags, classes=[bool(flag) for flag in flags.classes])
    if array.dtype.kind == "f":
        return _encode_integers(_whole_numbers(array))
    if array.dtype.kind in "iu":
        return _encode_integers(array)
    # A list goes in as it came: NumPy would have turned a NaN among strings into "nan".
    return _encode_objects(values if isinstance(values, list | tuple) else array.tolist())


def cross(columns: Sequence[Labels]) -> Labels:
    """One class for each combination of the columns' classes that occurs."""
    if len({len(column) for column in columns}) != 1:
        lengths = listing(len(column) for column in columns)
        raise SamplingError(f"The columns have {lengths} rows: give each one value a sample.")
    shape = [len(column.classes) for column in columns]
    cells = encode(np.ravel_multi_index([column.codes for column in columns], shape))
    parts = zip(columns, np.unravel_index(cells.classes, shape), strict=True)
    values = [np.array(column.names or column.classes, object)[codes] for column, codes in parts]
    classes = list(zip(*values, strict=True))
    return Labels(cells.codes, classes, ["/".join(map(str, cell)) for cell in classes])


def merge_classes(lists: Sequence[list[Any]]) -> tuple[list[Any], list[Ints]]:
    """The union of some class lists, and for each list a table from its codes to the union's."""
    classes = _sorted({label for labels in lists for label in labels})
    code = {label: position for position, label in enumerate(classes)}
    dtype = _code_type(len(classes))
    return classes, [np.array([code[label] for label in labels], dtype) for labels in lists]


def merge_names(classes: list[Any], parts: Sequence[Any]) -> list[str] | None:
    names: dict[Any, str] = {}
    for part in parts:
        for label, name in zip(part.classes, part.names or [], strict=False):
            if names.setdefault(label, name) != name:
                raise SamplingError(
                    f"Label {label!r} means {names[label]!r} in one dataset and {name!r} in "
                    "another. Give the datasets the same list of classes."
                )
    return [names.get(label, str(label)) for label in classes] if names else None


def weights_by_name(
    option: str, given: Mapping[Any, float], keys: Sequence[Any], names: Sequence[str]
) -> Floats:
    """Order a user's mapping by `keys`, for which `names` may stand. It must list each once."""
    if any(isinstance(key, float) and 0 < key < 1 for key in given):
        raise SamplingError(f"{option} has parts of the run as its keys: wrap it in Stages(...).")
    position: dict[Any, int] = {name: index for index, name in enumerate(names)}
    # 1 means the class called "1". Where numbers serve as names, it never means a position.
    numbered = any(name.isdigit() and name != str(k) for k, name in zip(keys, names, strict=True))
    if numbered or all(str(key) in position for key in given):
        position = {key: position[str(key)] for key in given if str(key) in position}
    else:
        position |= {key: index for index, key in enumerate(keys)}
    weights = np.full(len(keys), np.nan)
    for key, weight in given.items():
        if key not in position:
            raise SamplingError(f"{option} names {key!r}, which is not among {listing(names)}.")
        if not np.isnan(weights[position[key]]):
            raise SamplingError(f"{option} names {names[position[key]]!r} twice: remove one.")
        weights[position[key]] = number(f"{option}[{key!r}]", weight)
    if (unlisted := np.flatnonzero(np.isnan(weights))).size:
        raise SamplingError(
            f"{option} leaves out {listing(names[at] for at in unlisted.tolist())}. "
            f"List all of {listing(names)}; a share of 0 means never drawn."
        )
    return weights


def _code_type(count: int) -> np.dtype[Any]:
    return np.min_scalar_type(max(count - 1, 0))


def _as_column(values: Any) -> Array:
    several = (
        "Each sample needs one label. For multi-label data, use RepeatFactorSampler or "
        f"CBGSSampler. {_FOR_SAMPLES}"
    )
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise SamplingError(f"The labels are lists of differing lengths. {several}") from error
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise SamplingError(f"The labels have shape {array.shape}. {several}")
    return array.reshape(-1)


def _missing(row: int) -> SamplingError:
    return SamplingError(f"The label of row {row} is missing. Fill it in, or drop the row.")


def _whole_numbers(array: Array) -> Ints:
    if (gaps := np.flatnonzero(~np.isfinite(array))).size:
        raise _missing(int(gaps[0]))
    if (fractions := np.flatnonzero(array != np.rint(array))).size:
        raise ContinuousLabelsError(
            f"Row {fractions[0]} has the label {array[fractions[0]]}, which is not a class. "
            "Use integers, booleans or strings; for a continuous target, bin it first or use "
            "WeightedSampler.inverse_density."
        )
    return array.astype(np.int64)


def _encode_integers(array: Ints) -> Labels:
    if not len(array) or array.min() < 0 or (top := int(array.max())) > max(_MAX_TABLE, len(array)):
        values = np.unique(array)
        return Labels(values.searchsorted(array).astype(_code_type(len(values))), values.tolist())
    seen = np.zeros(top + 1, bool)
    for part in chunks(len(array)):
        seen[array[part]] = True
    values = np.flatnonzero(seen)
    codes = np.empty(len(array), _code_type(len(values)))
    table = (seen.cumsum() - 1).astype(codes.dtype)
    for part in chunks(len(array)):
        codes[part] = table.take(array[part])
    return Labels(codes, values.tolist())


def _is_missing(label: object) -> bool:
    if isinstance(label, str | bytes):
        return not label.strip()
    # The names are those of pandas's own missing values.
    return label is None or type(label).__name__ in ("NAType", "NaTType") or label != label


def _sorted(labels: set[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError as error:
        examples = {type(label): label for label in labels}.values()
        raise SamplingError(f"The labels mix types ({listing(examples)}): use one.") from error


def _encode_objects(values: Sequence[Any]) -> Labels:
    try:
        distinct = set(values)
    except TypeError as error:
        if (column := _as_column(list(values))).dtype == object:
            raise SamplingError(f"{values[0]!r:.60} is not a label. {_FOR_SAMPLES}") from error
        return encode(column)
    if any(map(_is_missing, distinct)):
        raise _missing(next(row for row, label in enumerate(values) if _is_missing(label)))
    classes = _sorted(distinct)
    if classes and isinstance(classes[0], Real):
        return encode(np.array(values))
    code = {label: position for position, label in enumerate(classes)}
    codes = np.fromiter(map(code.__getitem__, values), _code_type(len(classes)), len(values))
    return Labels(codes, [c.item() if isinstance(c, np.generic) else c for c in classes])

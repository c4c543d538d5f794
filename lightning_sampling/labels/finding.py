"""Find a dataset's labels, groups or weights without loading a sample."""

from collections.abc import Callable, Collection, Mapping, MutableSequence, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from inspect import getattr_static
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.errors import (
    ContinuousLabelsError,
    MissingColumnError,
    SamplingError,
    listing,
)
from lightning_sampling.labels.attributes import (
    LABEL_NAMES,
    Found,
    class_names,
    graph_labels,
    how_to_pass_labels,
    labels_by_library,
    record_column,
    records_of,
    target_transform,
)
from lightning_sampling.labels.encoding import Labels, cross, encode
from lightning_sampling.labels.multilabel import MultiLabels, encode_multilabel
from lightning_sampling.labels.rows import followed_rows
from lightning_sampling.labels.transforms import transformed
from lightning_sampling.labels.views import DatasetView, LabelledDataset, unwrapped


@dataclass(frozen=True)
class _Column:
    """Where datasets keep a kind of metadata, and how to encode and join it."""

    attributes: tuple[str, ...]
    encode: Callable[[Any], Any]
    join: Callable[[Sequence[Any]], Any]
    is_label: bool = False
    as_stored: bool = False
    """Whether to leave a `target_transform` aside."""


def find_labels(data: Any, column: str | None = None) -> Labels:
    """The labels of a dataset, or the labels themselves, encoded.

    Looks at `targets`, `labels` or `label` (or `column`) as an attribute or a Hugging Face column,
    at a `TensorDataset`'s last tensor, and where `attributes` says that some libraries keep them,
    through any nesting of wrappers. A `target_transform` is applied.

    >>> find_labels(Subset(TensorDataset(torch.tensor([5, 7, 7])), [2, 1])).classes
    [7]
    """
    names = (column,) if column else LABEL_NAMES
    found: Labels = _find_followed(data, _Column(names, _encode, Labels.join, is_label=not column))
    return found


def find_multilabels(data: Any, ignore: Collection[Any] | None = None) -> MultiLabels:
    """As `find_labels`, for lists of labels and multi-hot matrices."""
    column = _Column(LABEL_NAMES, encode_multilabel, MultiLabels.join, is_label=True)
    found: MultiLabels = _find_followed(data, column)
    return found.without(ignore)


def find_stored_labels(data: Any) -> Labels | MultiLabels:
    """With no `target_transform` applied and no label ignored, as runs of format 1 drew them."""
    try:
        found: Labels = _find(data, _Column(LABEL_NAMES, _encode, Labels.join, True, True))
    except SamplingError:
        pairs = find_multilabels(data, ignore=())
        return replace(pairs, tags=replace(pairs.tags, may_hold_ignored=False))
    return replace(found, may_hold_ignored=False)


def find_groups(data: Any) -> Labels:
    """A dataset's `groups`, or `flag` as MMDetection calls them."""
    found: Labels = _find_followed(data, _Column(("groups", "flag"), _encode, Labels.join))
    return found


def find_weights(data: Any) -> Array:
    found: Array = _find_followed(data, _Column(("weights",), np.asarray, np.concatenate))
    return found


def find_numbers(data: Any, column: str | None = None) -> Array:
    """A number for each sample: the values themselves, a dataset's column, or its labels."""
    names = (column,) if column else LABEL_NAMES
    found: Array = _find_followed(
        data, _Column(names, _as_numbers, np.concatenate, not column, True)
    )
    return found


def cross_labels(*columns: Any) -> Labels:
    """Strata from several columns, such as label and site, for any sampler that takes labels.

    >>> cross_labels([0, 0, 1], ["north", "south", "north"]).classes
    [(0, 'north'), (0, 'south'), (1, 'north')]
    """
    return cross([find_labels(column) for column in columns])


def with_labels(dataset: Any, labels: Any) -> Any:
    """Apply a `labels=` option: None, a column's name, or the labels themselves."""
    if labels is None:
        return dataset
    if isinstance(labels, str):
        try:
            labels = find_labels(dataset, labels)
        except ContinuousLabelsError:
            labels = find_numbers(dataset, labels)
    if (size := size_of(labels)) != len(dataset):
        raise SamplingError(
            f"There are {size:,} labels for {len(dataset):,} samples: give one each."
        )
    return LabelledDataset(dataset, labels)


def check_classes_agree(datasets: Mapping[str, Any]) -> None:
    """Sets that number their classes on their own disagree as soon as one lacks a class."""
    names: dict[int, tuple[str, str]] = {}
    for title, dataset in datasets.items():
        while isinstance(dataset := unwrapped(dataset), Subset):
            dataset = dataset.dataset
        classes = getattr(dataset, "classes", None)
        for label, name in enumerate(
            classes if isinstance(classes, MutableSequence | tuple) else ()
        ):
            if (first := names.setdefault(label, (name, title)))[0] != name:
                raise SamplingError(
                    f"Label {label} is {first[0]!r} in the {first[1]} set but {name!r} in the "
                    f"{title} set. Give both the same list, as in ArrayDataset(..., classes=...)."
                )


def size_of(data: Any) -> int:
    # A sparse matrix has a shape, but refuses len().
    return int(data.shape[0]) if hasattr(data, "tocsr") else len(data)


def _find_followed(data: Any, column: _Column) -> Any:
    return _find(data, column, followed_rows(size_of(data)) if is_plain_values(data) else None)


def _find(data: Any, column: _Column, rows: Ints | None = None) -> Any:
    """`rows` travels inward, so that a row which a `Subset` leaves out need not have a label."""
    if isinstance(data, Subset | ConcatDataset) and not _relabels(data, column):
        return _find_within(data, column, rows)
    if isinstance(data, LabelledDataset) and column.is_label:
        return _find(data.labels, column, rows)
    if isinstance(data, DatasetView):
        return _find(data.dataset, column, rows)
    values, names = _stored_values(data, column)
    if size_of(values) != size_of(data):
        raise SamplingError(
            f"{type(data).__name__} has {size_of(data):,} samples but {size_of(values):,} "
            f"{column.attributes[0]}: give one for each sample."
        )
    encoded = column.encode(_take(_from_torch(values), rows))
    if names is not None and hasattr(encoded, "named"):
        encoded = encoded.named(names)
    transform = target_transform(data)
    if column.is_label and not column.as_stored and callable(transform):
        return transformed(encoded, transform)
    return encoded


def _find_within(wrapper: Any, column: _Column, rows: Ints | None = None) -> Any:
    if isinstance(wrapper, Subset):
        indices = np.asarray(wrapper.indices, np.int64)
        return _find(wrapper.dataset, column, indices if rows is None else indices[rows])
    joined = column.join([_find(part, column) for part in wrapper.datasets if size_of(part)])
    return _take(joined, rows)


def _relabels(wrapper: Any, column: _Column) -> bool:
    """Whether a wrapper has values of its own, and not a copy of the inner ones in either order."""
    names = [name for name in column.attributes if getattr_static(wrapper, name, None) is not None]
    values = getattr(wrapper, names[0]) if names else None
    if not is_plain_values(values) or size_of(values) != len(wrapper):
        return False
    own, inner = column.encode(_from_torch(values)), []
    with suppress(SamplingError):
        inner.append(_find_within(wrapper, column))
        if isinstance(wrapper, Subset):
            inner.append(_find(wrapper.dataset, column))
    return not any(np.array_equal(_identity(own), _identity(other)) for other in inner)


def _identity(values: Any) -> Any:
    return getattr(values, "fingerprint", values)


def _stored_values(data: Any, column: _Column) -> Found:
    if hasattr(data, "column_names") and hasattr(data, "features"):
        return _hugging_face_column(data, column)
    if hasattr(data, "column_name") and hasattr(getattr(data, "source", None), "column_names"):
        return _hugging_face_column(data.source, replace(column, attributes=(data.column_name,)))
    if is_plain_values(data):
        return record_column(data, column.attributes) if records_of(data) else data, None
    if column.is_label and (found := graph_labels(data)):  # Its `label` may be anything.
        return found
    names = class_names(data) if column.is_label else None
    for attribute in column.attributes:
        values = getattr(data, attribute, None)
        if values is not None and not callable(values):
            return values, names
    if isinstance(own := getattr(data, "columns", None), Mapping) and column.attributes[0] in own:
        return own[column.attributes[0]], None
    if column.is_label and isinstance(data, TensorDataset):
        return data.tensors[-1], names
    if records := records_of(data):
        return record_column(records, column.attributes), names
    if column.is_label and (found := labels_by_library(data)):
        return found
    fix = f", or pass {how_to_pass_labels(data)}" if column.is_label else ""
    if isinstance(own, Mapping) and not column.is_label:
        fix = f", or give it in columns=..., which has {listing(own) or 'none'}"
    raise MissingColumnError(
        f"{type(data).__name__} has no attribute {' or '.join(map(repr, column.attributes))}. "
        f"Add one with a value for each sample{fix}."
    )


def is_plain_values(data: Any) -> bool:
    if isinstance(data, Dataset | Mapping | str):
        return False
    if hasattr(data, "column_name"):  # A Hugging Face column.
        return True
    known = MutableSequence, tuple, range, Labels, MultiLabels
    return isinstance(data, known) or hasattr(data, "__array__") or hasattr(data, "tocsr")


def _hugging_face_column(data: Any, column: _Column) -> Found:
    name = next((name for name in column.attributes if name in data.column_names), None)
    if name is None:
        where = " as labels=..." if column.is_label else ""
        raise MissingColumnError(
            f"The dataset has no column {' or '.join(map(repr, column.attributes))}. "
            f"Pass one of {listing(data.column_names)}{where}."
        )
    # Only this column is read, and the user's transform is set aside: no image is decoded.
    values = data.select_columns([name]).with_format("arrow")[:][name].to_numpy()
    feature = data.features[name]
    names = getattr(getattr(feature, "feature", feature), "names", None)
    if hasattr(feature, "names") and (values < 0).any():
        values = np.where(values < 0, np.nan, values)  # ClassLabel writes "no label" as -1.
    return values, names


def _from_torch(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().to_dense()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if hasattr(values, "tocsr"):
        return values.tocsr()
    if hasattr(values, "column_name"):
        return list(values)
    if isinstance(values, MutableSequence) and not isinstance(values, list):  # Such as Hydra's.
        return [*map(_from_torch, values)]
    return np.asarray(values) if hasattr(values, "__array__") else values


def _take(values: Any, rows: Ints | None) -> Any:
    if rows is None:
        return values
    if isinstance(values, Labels | MultiLabels):
        return values.take(rows)
    return values[rows] if hasattr(values, "shape") else [values[row] for row in rows.tolist()]


def _as_numbers(values: Any) -> Array:
    return (
        np.asarray(values.classes)[values.codes]
        if isinstance(values, Labels)
        else np.asarray(values)
    )


def _encode(values: Any) -> Labels:
    if isinstance(values, MultiLabels):
        raise SamplingError("These are multi-label data: use RepeatFactorSampler or CBGSSampler.")
    return values if isinstance(values, Labels) else encode(_from_one_hot(values))


def _from_one_hot(values: Any) -> Any:
    """The position of each row's 1, if that is all that the rows hold."""
    is_matrix = len(getattr(values, "shape", ())) == 2
    first = values[0] if size_of(values) and not is_matrix else None
    if not (is_matrix or isinstance(first, list) or getattr(first, "ndim", 0) > 0):
        return values
    with suppress(ValueError, TypeError):  # The rows differ in length, or hold no numbers.
        matrix = values if is_matrix else np.array([*values])
        rows, columns = matrix.nonzero()
        has_one_each = matrix.shape[1] > 1 and np.array_equal(rows, np.arange(matrix.shape[0]))
        if has_one_each and np.all(matrix[rows, columns] == 1):
            return columns
    return values

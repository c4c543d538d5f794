"""Where datasets keep their labels and other columns: by convention, or as some libraries do."""

import os
import re
from collections.abc import Mapping, MutableSequence, Sequence
from contextlib import suppress
from typing import Any

from lightning_sampling.errors import MissingColumnError, listing

LABEL_NAMES = ("targets", "labels", "label")

_TORCHVISION_VALUES = "_labels", "y"
_TORCHVISION_PAIRS = "_samples", "_flat_character_images"
_FILE = re.compile(r"\.(nii|gz|nrrd|mh[ad]|dcm|png|jpe?g|tiff?|bmp|np[yz]|h5|pt)$", re.IGNORECASE)

Found = tuple[Any, Sequence[Any] | None]
"""The values, and the names of the classes if they are known."""


def class_names(dataset: Any) -> Sequence[Any] | None:
    names = getattr(dataset, "classes", None)
    if names is None and "torchvision" in _packages(dataset):
        names = getattr(dataset, "categories", None)
    if isinstance(names, list) and names and isinstance(names[0], tuple):
        return [synonyms[0] for synonyms in names]  # As ImageNet's are.
    return names


def labels_by_library(dataset: Any) -> Found | None:
    """For those that have none of `LABEL_NAMES`."""
    packages = _packages(dataset)
    if "torchvision" in packages:
        return _torchvision_labels(dataset)
    if "timm" in packages:
        return _timm_labels(dataset)
    return None


def target_transform(dataset: Any) -> Any:
    return getattr(_below_augmix(dataset), "target_transform", None)


def _below_augmix(dataset: Any) -> Any:
    return getattr(dataset, "dataset", dataset) if "timm" in _packages(dataset) else dataset


def records_of(dataset: Any) -> Sequence[Any] | None:
    """A list of dicts or of graphs, or the list that one of MONAI's datasets serves."""
    records = getattr(dataset, "data", None) if "monai" in _packages(dataset) else dataset
    if not isinstance(records, MutableSequence | tuple) or not records:
        return None
    is_record = isinstance(records[0], Mapping) or "torch_geometric" in _packages(records[0])
    return records if is_record else None


def record_column(records: Sequence[Any], names: Sequence[str]) -> list[Any]:
    is_graph = not isinstance(records[0], Mapping)
    wanted = ("y", *names) if is_graph and tuple(names) == LABEL_NAMES else names
    if (name := next((name for name in wanted if name in records[0]), None)) is None:
        raise MissingColumnError(
            f"The samples have no key {' or '.join(map(repr, wanted))}. Their keys are "
            f"{listing(keys := list(records[0].keys()))}: name one, as in labels={keys[-1]!r}."
        )
    values: list[Any] = [record[name] if name in record else None for record in records]
    first = values[0]
    if isinstance(first, os.PathLike) or (isinstance(first, str) and _FILE.search(first)):
        raise MissingColumnError(
            f"{name!r} holds files, such as {str(first)!r}, and no classes. Add a key for each "
            "sample's class, and name it as labels='KEY'."
        )
    if is_graph and getattr(first, "ndim", 0) > 0 and all(len(value) == 1 for value in values):
        values = [value[0] for value in values]  # A graph's own values come as one row.
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def how_to_pass_labels(dataset: Any) -> str:
    """The `labels=` that would serve a dataset whose labels were not found."""
    likely = [name for name, value in _attributes(dataset) if _is_column(value, len(dataset))]
    loading = "labels=[dataset[i][1] for i in range(len(dataset))], which loads each sample once"
    loading += " (for samples that are dicts, put the label's key for the 1)"
    if not likely:
        return loading
    return f"{' or '.join(f'labels={name!r}' for name in likely[:4])} if that is it; or {loading}"


def _attributes(dataset: Any) -> list[tuple[str, Any]]:
    return list(getattr(dataset, "__dict__", {}).items())


def _is_column(values: Any, size: int) -> bool:
    """Whether it has a value for each sample, some of which repeat."""
    with suppress(TypeError, KeyError, ValueError):
        if len(values) == size and getattr(values, "ndim", 1) == 1:
            some = values[:: size // 1000 + 1]
            some = some.tolist() if hasattr(some, "tolist") else some
            return isinstance(some[0], int | float | str) and len(set(some)) < len(some)
    return False


def _packages(thing: Any) -> set[str]:
    return {str(kind.__module__).partition(".")[0] for kind in type(thing).__mro__}


def _torchvision_labels(dataset: Any) -> Found | None:
    kinds = getattr(dataset, "target_type", None) or getattr(dataset, "_target_types", None)
    if kinds not in (None, ["category"]):  # Such as masks, or several targets at once.
        return None
    for name in (*_TORCHVISION_VALUES, *_TORCHVISION_PAIRS):
        if (values := getattr(dataset, name, None)) is not None:
            is_pairs = name in _TORCHVISION_PAIRS
            return [pair[1] for pair in values] if is_pairs else values, class_names(dataset)
    return None


def _timm_labels(dataset: Any) -> Found | None:
    reader = getattr(_below_augmix(dataset), "reader", None)
    if (values := getattr(reader, "targets", None)) is None:
        if (samples := getattr(reader, "samples", None)) is None:
            return None
        values = [pair[1] for pair in samples]
    numbers = getattr(reader, "class_to_idx", None) or getattr(reader, "class_name_to_idx", {})
    names = {number: name for name, number in numbers.items()}
    return values, [names.get(number, number) for number in range(max(names, default=-1) + 1)]


def graph_labels(dataset: Any) -> Found | None:
    """Those of an `InMemoryDataset` that has one row of `y` for each graph."""
    if "torch_geometric" not in _packages(dataset):
        return None
    stored = getattr(vars(dataset).get("_data"), "y", None)
    ends = (getattr(dataset, "slices", None) or {}).get("y")
    if stored is None or ends is None or (ends.diff() != 1).any():
        return None
    return stored[list(dataset.indices())], None

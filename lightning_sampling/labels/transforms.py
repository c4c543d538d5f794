"""Apply a dataset's `target_transform` to its stored labels, without loading a sample."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import MissingColumnError
from lightning_sampling.labels.encoding import Labels, encode
from lightning_sampling.labels.multilabel import MultiLabels


def transformed(labels: Labels | MultiLabels, transform: Callable[[Any], Any]) -> Any:
    """It is called once for each distinct label. Lists of labels are left as they are."""
    if isinstance(labels, MultiLabels):
        is_single = np.array_equal(labels.rows, np.arange(len(labels)))
        return replace(labels, tags=transformed(labels.tags, transform)) if is_single else labels
    classes = _classes_of([_applied(transform, label) for label in labels.classes], labels.classes)
    if classes == labels.classes:
        return labels
    new = encode(classes)
    return Labels(new.codes[labels.codes], new.classes)


def _applied(transform: Callable[[Any], Any], label: Any) -> Array:
    try:
        try:
            return np.asarray(transform(label))
        except (AttributeError, TypeError):  # The dataset gives it a tensor.
            return np.asarray(transform(torch.tensor(label)))
    except Exception as error:
        raise MissingColumnError(
            f"The dataset's target_transform fails on the stored label {label!r:.60} ({error}), so "
            "its classes are unknown. Pass labels=... to the DataModule."
        ) from error


def _classes_of(results: list[Array], stored: list[Any]) -> list[Any]:
    """Labels with equal results are one class. Only a plain result can name it."""
    if all(result.size == 1 and _is_a_label(result) for result in results):
        return [result.item() for result in results]
    first: dict[str, Any] = {}
    merged = [
        first.setdefault(repr(r.tolist()), label) for r, label in zip(results, stored, strict=True)
    ]
    is_one_hot = all(r.ndim == 1 and np.count_nonzero(r) == 1 for r in results)
    return [int(r.argmax()) for r in results] if is_one_hot and merged != stored else merged


def _is_a_label(result: Array) -> bool:
    return result.dtype.kind in "biuU" or (result.dtype.kind == "f" and result.item().is_integer())

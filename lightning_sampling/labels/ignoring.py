"""Labels that mean "no label"."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.labels.encoding import Labels


def ignored_classes(labels: Labels, ignore: Collection[Any] | None) -> Array:
    """For each class, whether it is one of `ignore` or, by default, a usual ignore label."""
    if ignore is None:
        ignore = _usual(labels.classes) if labels.may_hold_ignored else ()
    elif isinstance(ignore, str | int):
        ignore = [ignore]
    pairs = zip(labels.classes, labels.class_names, strict=True) if len(ignore) else ()
    flags = np.zeros(len(labels.classes), bool)
    flags[[at for at, (label, name) in enumerate(pairs) if label in ignore or name in ignore]] = (
        True
    )
    if flags.size and flags.all():
        raise SamplingError(f"Every label is one to ignore ({listing(labels.classes)}).")
    return flags


def _usual(classes: list[Any]) -> list[int]:
    """-100 is torch's ignore_index. -1 is a class beside 1 alone, or beside other negatives."""
    if not classes or not isinstance(classes[0], int) or classes[0] >= 0:
        return []
    others = set(classes) - {-100}
    if others == {-1, 0, 1}:
        raise SamplingError(
            "The labels are -1, 0 and 1, so -1 may be a class or may mean 'no label'. Give the "
            "sampler ignore=[] if it is a class, or ignore=[-1] if it is never to be drawn."
        )
    is_class = others == {-1, 1} or min(others, default=0) < -1
    return [-100] if is_class else [-100, -1]

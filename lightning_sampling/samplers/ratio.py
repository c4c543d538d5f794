"""A fixed ratio of classes in every batch."""

import math
from collections.abc import Collection, Mapping
from itertools import compress
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, checksum
from lightning_sampling.engine.quotas import normalised, split_whole
from lightning_sampling.engine.strata import Strata
from lightning_sampling.errors import SamplingError, listing, number, one_of
from lightning_sampling.labels.encoding import Labels, weights_by_name
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.labels.ignoring import ignored_classes
from lightning_sampling.samplers.base import DeviceOptions
from lightning_sampling.samplers.classes import ClassSampler


class RatioSampler(ClassSampler):
    """Fix the mix of classes in every global batch.

    Args:
        data: a dataset, or its labels.
        ratio: how many samples of label 0 to draw for each sample of any other label; without a
            label 0, how many of the commoner of two classes for each of the rarer. Or a mapping
            that gives every class a share.
        steps_per_epoch: a number, `"shortest"` (nothing repeats) or `"longest"` (all is seen).

    >>> labels = [0] * 90 + [1] * 10
    >>> {sum(labels[i] for i in batch) for batch in RatioSampler(labels, ratio=3, batch_size=8)}
    {2}
    """

    constant_shares = True

    def __init__(
        self,
        data: Any,
        ratio: float | Mapping[Any, float] = 1,
        *,
        steps_per_epoch: int | str | None = None,
        ignore: Collection[Any] | None = None,
        **options: Unpack[DeviceOptions],
    ) -> None:
        labels = find_labels(data)
        if isinstance(ratio, Mapping):
            named = ignore is None and any(str(key) in ("-1", "-100") for key in ratio)
            ignored = ignored_classes(labels, () if named else ignore)
            self._stratum_of_class = np.arange(len(ignored))
            self._weights = np.zeros(len(ignored))
            self._weights[~ignored] = weights_by_name("ratio", ratio, *_kept(labels, ignored))
        elif isinstance(ratio, str):
            raise SamplingError(
                f"ratio={ratio!r} is not valid: write 3 for three common to one rare."
            )
        else:
            ignored = ignored_classes(labels, ignore)
            self._weights = np.array([number("ratio", ratio), 1, 0][: 2 + ignored.any()])
            self._stratum_of_class = np.where(ignored, 2, 1)
            self._stratum_of_class[_negative_class(labels, ignored)] = 0
        steps = None if isinstance(steps_per_epoch, str) else steps_per_epoch
        ignore = [labels.classes[at] for at in np.flatnonzero(ignored)]
        super().__init__(labels, ignore=ignore, steps_per_epoch=steps, **options)
        normalised(self._weights, len(self._weights), "ratio")  # Refuses shares that are all 0.
        if isinstance(steps_per_epoch, str):
            self.set_default_steps(self._steps_until(steps_per_epoch))

    def shares(self, epoch: int) -> Floats:
        return self._weights

    def settings(self) -> dict[str, Any]:
        shares = (self._weights / self._weights.sum()).round(12)
        ratio = str(shares.tolist()) if len(shares) <= 4 else f"checksum {checksum(shares)}"
        return {**super().settings(), "ratio": ratio}

    def _stratify(self, labels: Labels) -> Strata:
        codes = self._stratum_of_class.astype(labels.codes.dtype)[labels.codes]
        return Strata.from_codes(codes, len(self._weights))

    def _by_class(self, shares: Floats) -> Floats:
        return (shares / self.strata.sizes).take(self._stratum_of_class) * self.class_counts

    def _steps_until(self, rule: str) -> int:
        whole, fraction = split_whole(self._weights, self.global_batch_size)
        drawn = self._weights > 0
        each_step = (whole + fraction)[drawn]
        # With several fractional shares, an epoch's count can miss its target by this much.
        slack = max(0, math.ceil(math.log2(np.count_nonzero(fraction) or 1)) - 1)
        margin, sizes = slack * (fraction[drawn] > 0), self.strata.sizes[drawn]
        if one_of("steps_per_epoch", rule, ("shortest", "longest")) == "shortest":
            return math.floor(float(np.min((sizes - margin) / each_step)) + 1e-9)
        return math.ceil(float(np.max((sizes + margin) / each_step)) - 1e-9)


def _kept(labels: Labels, ignored: Array) -> tuple[list[Any], list[str]]:
    return list(compress(labels.classes, ~ignored)), list(compress(labels.class_names, ~ignored))


def _negative_class(labels: Labels, ignored: Array) -> int:
    """The position of the class that a plain number counts.

    An id that stands for a name is not the user's 0: taking it for one would invert the ratio
    whenever the rare class sorts first.
    """
    classes, names = _kept(labels, ignored)
    if len(names) < 2:
        raise SamplingError(f"A ratio needs two classes, but every label is {listing(names)}.")
    zeros = [index for index, name in enumerate(names) if name.lower() in ("0", "false")]
    if zeros:
        return int(np.flatnonzero(~ignored)[zeros[0]])
    if len(names) == 2:
        return int(np.where(ignored, 0, labels.counts).argmax())
    example = ", ".join(f"{label!r}: 1" for label in (names if labels.names else classes)[:20])
    raise SamplingError(
        f"A number as the ratio needs a label 0 or two classes, but there are {len(names)}. "
        f"Give each a share: ratio={{{example}}}."
    )

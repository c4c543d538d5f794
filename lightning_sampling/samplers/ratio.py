"""A fixed ratio of classes in every batch."""

import math
from collections.abc import Collection, Mapping
from functools import partial
from itertools import compress
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, checksum
from lightning_sampling.engine.quotas import normalised, split_whole
from lightning_sampling.engine.schedules import staged_value
from lightning_sampling.engine.stages import Stages
from lightning_sampling.engine.strata import Strata
from lightning_sampling.errors import SamplingError, listing, number, one_of, whole_number
from lightning_sampling.labels.encoding import Labels, weights_by_name
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.labels.ignoring import ignored_classes
from lightning_sampling.samplers.classes import ClassSampler
from lightning_sampling.samplers.options import (
    DeviceOptions,
    FocusOptions,
    LevelOptions,
    with_columns,
)

Ratio = float | Mapping[Any, float]


class _RatioOptions(DeviceOptions, FocusOptions, LevelOptions, total=False):
    """`steps_per_epoch` is the sampler's own."""


class RatioSampler(ClassSampler):
    """Fix the mix of classes in every global batch.

    Args:
        data: a dataset, or its labels.
        ratio: how many samples of label 0 to draw for each sample of any other label; without a
            label 0, how many of the commoner of two classes for each of the rarer. Or a mapping
            that gives every class a share. Or `Stages` of either.
        epochs: the length of the run, for `Stages`. The DataModule takes it from the Trainer.
        steps_per_epoch: a number, `"shortest"` (nothing repeats) or `"longest"` (all is seen).

    >>> labels = [0] * 90 + [1] * 10
    >>> {sum(labels[i] for i in batch) for batch in RatioSampler(labels, ratio=3, batch_size=8)}
    {2}
    """

    def __init__(
        self,
        data: Any,
        ratio: Ratio | Stages = 1,
        *,
        epochs: int | None = None,
        steps_per_epoch: int | str | None = None,
        ignore: Collection[Any] | None = None,
        **options: Unpack[_RatioOptions],
    ) -> None:
        labels = find_labels(data)
        stages = ratio if isinstance(ratio, Stages) else Stages({0: ratio})
        ignored, self._ratios = self._read_ratios(labels, stages, ignore)
        self._weights = self._ratios.values[0]
        self.constant_shares = len(stages.values) == 1
        self.stages = [] if self.constant_shares else [stages]
        steps = None if isinstance(steps_per_epoch, str) else steps_per_epoch
        ignore = [labels.classes[at] for at in np.flatnonzero(ignored)]
        super().__init__(
            labels, ignore=ignore, steps_per_epoch=steps, **with_columns(options, data)
        )
        self.epochs = None if epochs is None else whole_number("epochs", epochs)
        if isinstance(steps_per_epoch, str):
            if self.stages or self.tree is not None or self.budget:
                raise SamplingError(
                    f"steps_per_epoch={steps_per_epoch!r} needs one ratio, and neither within "
                    "nor max_tokens."
                )
            self.set_default_steps(self._steps_until(steps_per_epoch))

    def _read_ratios(
        self, labels: Labels, stages: Stages, ignore: Collection[Any] | None
    ) -> tuple[Array, Stages]:
        """The ignored classes, and each stage's weights. Mappings are blended as shares."""
        if all(isinstance(ratio, Mapping) for ratio in stages.values):
            named = ignore is None and any(str(key) in ("-1", "-100") for key in stages.values[0])
            ignored = ignored_classes(labels, () if named else ignore)
            self._stratum_of_class = np.arange(len(ignored))
            by_class = stages.map(partial(_class_weights, labels, ignored))
            return ignored, by_class.map(_as_shares) if len(stages.values) > 1 else by_class
        if odd := [ratio for ratio in stages.values if isinstance(ratio, str | Mapping)]:
            raise SamplingError(
                f"ratio={odd[0]!r} is not valid: write 3 for three common to one rare. Stages are "
                "all numbers or all mappings."
            )
        ignored = ignored_classes(labels, ignore)
        self._stratum_of_class = np.where(ignored, 2, 1)
        self._stratum_of_class[_negative_class(labels, ignored)] = 0
        return ignored, stages.map(
            lambda r: np.array([number("ratio", r), 1, 0][: 2 + ignored.any()])
        )

    def shares(self, epoch: int) -> Floats:
        weights: Floats = staged_value(self._ratios, epoch, self.epochs)
        return weights

    def settings(self) -> dict[str, Any]:
        def described(weights: Floats) -> str:
            shares = _as_shares(weights).round(12)
            return str(shares.tolist()) if len(shares) <= 4 else f"checksum {checksum(shares)}"

        ratios = self._ratios.map(described)
        return {**super().settings(), "ratio": repr(ratios) if self.stages else ratios.values[0]}

    def _stratify(self, labels: Labels) -> Strata:
        codes = self._stratum_of_class.astype(labels.codes.dtype)[labels.codes]
        return Strata.from_codes(codes, len(self._weights))

    def _by_class(self, shares: Floats) -> Floats:
        of_member = (shares / self.strata.sizes).take(self._stratum_of_class)
        by_class: Floats = of_member * self.class_counts
        return by_class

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


def _class_weights(labels: Labels, ignored: Array, ratio: Mapping[Any, float]) -> Floats:
    weights = np.zeros(len(ignored))
    weights[~ignored] = weights_by_name("ratio", ratio, *_kept(labels, ignored))
    _as_shares(weights)  # Refuses shares that are all 0.
    return weights


def _as_shares(weights: Floats) -> Floats:
    return normalised(weights, len(weights), "ratio")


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

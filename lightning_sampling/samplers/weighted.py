"""One weight a sample."""

from collections.abc import Collection
from typing import Any, Self, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, checksum, count_codes
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.plans import BatchPlan, Endless, GroupedPlan, whole_batches
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Stream
from lightning_sampling.engine.weights import Weighted
from lightning_sampling.errors import SamplingError, number
from lightning_sampling.labels.density import ranges_of, smoothed_density
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import (
    find_groups,
    find_labels,
    find_numbers,
    find_weights,
    is_plain_values,
)
from lightning_sampling.labels.ignoring import ignored_classes
from lightning_sampling.samplers.options import BatchOptions, with_columns
from lightning_sampling.samplers.planned import PlannedSampler, groups_cannot_be_packed


class GroupedWeights:
    """A weight for each sample, in groups that never share a batch.

    If they `are_counts`, they add up to an epoch's draws; otherwise the dataset's size does.
    """

    def __init__(self, weights: Array, groups: Labels | None, are_counts: bool) -> None:
        self._weights, self._is_padded = weights, groups is not None
        if groups is None:
            self._strata = Strata(np.array([len(weights)]))
            self._totals = totals = weights.sum(dtype=float, keepdims=True)
        else:
            self._strata = Strata.from_codes(groups.codes, len(groups.classes))
            self._totals = totals = count_codes(groups.codes, len(self._strata), weights)
        self._draws = totals if are_counts else totals / totals.sum() * len(weights)

    def steps(self, batch: int) -> int:
        if self._is_padded:
            return int(whole_batches(self._draws, batch).sum())
        return int(self._draws.sum() / batch + 1e-9)

    def plan(self, shape: Shape, replacement: bool = False) -> BatchPlan:
        stream = Weighted(self._weights, self._strata, self._totals, shape.seed, replacement)
        return GroupedPlan(stream, shape, whole_batches(self._draws, shape.batch))

    def endless_stream(self, seed: int, replacement: bool = False) -> tuple[Stream, Strata]:
        if self._is_padded:
            raise groups_cannot_be_packed()
        shape = Shape(max(self.steps(batch=1), 1), 1, seed)
        return Endless(self.plan(shape, replacement), shape.steps), self._strata


class WeightedSampler(PlannedSampler):
    """Draw each sample in proportion to its weight: its expected count, rounded up or down.

    Args:
        weights: one a sample, or a dataset with a `weights` attribute.
        replacement: draw independently instead, as torch's `WeightedRandomSampler` does.
        groups: a group for each sample, if every batch is to come from one group.

    >>> sorted(next(iter(WeightedSampler([3, 0, 1], batch_size=4))))
    [0, 0, 0, 2]
    """

    shuffles_batches = False  # Its slots are in random order already.
    ranges: Labels | None = None
    """Those of a continuous target, by which the draws are reported."""

    def __init__(
        self,
        weights: Any,
        replacement: bool = False,
        groups: Any = None,
        **options: Unpack[BatchOptions],
    ) -> None:
        values = find_weights(weights)
        super().__init__(len(values), **with_columns(options, weights))
        _check(values)
        self.replacement = bool(replacement)
        found = resolve_groups(groups, weights, self.size)
        self._weights = GroupedWeights(values, found, are_counts=False)
        self.set_default_steps(self._weights.steps(self.global_batch_size))
        self._settings = {
            "weights": checksum(values),
            "groups": None if found is None else found.fingerprint,
            "replacement": self.replacement,
        }

    @classmethod
    def inverse_frequency(
        cls,
        data: Any,
        replacement: bool = False,
        ignore: Collection[Any] | None = None,
        **options: Unpack[BatchOptions],
    ) -> Self:
        """Weigh each sample by one over the size of its class."""
        labels = find_labels(data)
        weights = (~ignored_classes(labels, ignore) / labels.counts)[labels.codes]
        return cls(weights, replacement, **with_columns(options, data))

    @classmethod
    def inverse_density(
        cls,
        data: Any,
        power: float = 0.5,
        bandwidth: float | None = None,
        max_ratio: float = 100,
        column: str | None = None,
        **options: Unpack[BatchOptions],
    ) -> Self:
        """For a continuous target: weigh each sample by its value's smoothed density to `-power`,
        as Yang et al. (ICML 2021) weigh the loss.

        Args:
            data: the targets, or a dataset that has them as its labels or in `column`.
            power: 1 makes all ranges of the target equally likely, and 0 changes nothing.
            bandwidth: of the Gaussian kernel, in the target's unit; by default 1/25 of its spread.
            max_ratio: the most that one weight may be over another, so that no outlier takes over.
        """
        density = smoothed_density(targets := find_numbers(data, column), bandwidth)
        weights = (density / density.max()) ** -number("power", power)
        weights = np.minimum(weights, number("max_ratio", max_ratio, least=1))
        sampler = cls(weights, **with_columns(options, data))
        sampler.ranges = ranges_of(targets)
        return sampler

    def make_plan(self) -> BatchPlan:
        return self._weights.plan(self.epoch_shape(), self.replacement)

    def endless_stream(self) -> tuple[Stream, Strata]:
        return self._weights.endless_stream(self.seed, self.replacement)

    def settings(self) -> dict[str, Any]:
        return self._settings


def resolve_groups(groups: Any, data: Any, size: int) -> Labels | None:
    """Read a `groups=` option: the groups themselves, or True for those of the dataset."""
    if groups is None or groups is False:
        return None
    if groups is True and is_plain_values(data):
        raise SamplingError("groups=True needs a dataset: give the groups themselves instead.")
    found = find_groups(data if groups is True else groups)
    if len(found) != size:
        raise SamplingError(f"There are {len(found):,} groups for {size:,} samples: give one each.")
    return found


def _check(weights: Array) -> None:
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise SamplingError(
            f"weights must hold one number a sample, not {weights.dtype} of shape {weights.shape}."
        )
    if not 0 <= weights.min() <= weights.max() < np.inf:
        row = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
        raise SamplingError(f"Row {row} has the weight {weights[row]}: use a number of 0 or more.")
    if not weights.any():
        raise SamplingError("Every weight is 0: give at least one sample a weight above 0.")

"""One weight a sample."""

from typing import Any, Self, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, checksum, count_codes
from lightning_sampling.engine.shuffle import GOLDEN_RATIO, hashed, permute, uniform
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.weights import WeightLine
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import (
    find_groups,
    find_labels,
    find_weights,
    is_plain_values,
)
from lightning_sampling.samplers.base import BatchOptions, GlobalBatchSampler
from lightning_sampling.samplers.grouped import GroupSteps


class WeightedSampler(GlobalBatchSampler):
    """Draw each sample in proportion to its weight: its expected count, rounded up or down.

    Args:
        weights: one a sample, or a dataset with a `weights` attribute.
        replacement: draw independently instead, as torch's `WeightedRandomSampler` does.
        groups: a group for each sample, if every batch is to come from one group.

    >>> sorted(next(iter(WeightedSampler([3, 0, 1], batch_size=4))))
    [0, 0, 0, 2]
    """

    shuffles_batches = False  # Its slots are in random order already.
    weights_are_counts = False
    """Whether the weights add up to an epoch's draws; otherwise the dataset's size does."""

    def __init__(
        self,
        weights: Any,
        replacement: bool = False,
        groups: Any = None,
        **options: Unpack[BatchOptions],
    ) -> None:
        values = find_weights(weights)
        super().__init__(len(values), **options)
        _check(values)
        self.replacement = bool(replacement)
        found = resolve_groups(groups, weights, self.size)
        if found is None:
            strata, totals = Strata(np.array([self.size])), values.sum(dtype=float, keepdims=True)
        else:
            strata = Strata.from_codes(found.codes, len(found.classes))
            totals = count_codes(found.codes, len(strata), values)
        draws = totals if self.weights_are_counts else totals / totals.sum() * self.size
        self._steps = GroupSteps(self, draws, pad=found is not None)
        self._line = WeightLine(values, strata, self.key("line"))
        self._settings = {
            "weights": checksum(values),
            "groups": None if found is None else found.fingerprint,
            "replacement": self.replacement,
        }

    @classmethod
    def inverse_frequency(
        cls, data: Any, replacement: bool = False, **options: Unpack[BatchOptions]
    ) -> Self:
        """Weigh each sample by one over the size of its class."""
        labels = find_labels(data)
        return cls((1 / labels.counts)[labels.codes], replacement, **options)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        group, nth, _, draws = self._steps(epoch, steps, slots, self.key("steps", epoch))
        if len(draws) == 1:
            group = group[:1]  # Broadcasts as a scalar, which is faster.
        keys = hashed(self.key("points", epoch), group)
        if self.replacement:
            # One hash has too few values to reach each of many millions of samples evenly.
            fraction = (hashed(keys, nth) + uniform(hashed(keys, keys), nth)) / 2**32
        else:
            # The golden ratio spreads the offsets, so that rounding evens out over the epochs.
            offset = (self.key("offset") / 2**32 + epoch * GOLDEN_RATIO) % 1
            fraction = (permute(nth, draws[group], keys) + offset) / draws[group]
        return self._line.sample_at(group, fraction)

    def sample_probabilities(self) -> Floats:
        return self._line.probabilities(self._steps.probabilities, self.size)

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

"""Class-balanced grouping and sampling, from Zhu et al. (2019)."""

from collections.abc import Collection
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats
from lightning_sampling.engine.plans import BatchPlan
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Stream
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import cbgs_factors
from lightning_sampling.samplers.options import BatchOptions, with_columns
from lightning_sampling.samplers.planned import PlannedSampler
from lightning_sampling.samplers.stratified import StratifiedSampler
from lightning_sampling.samplers.weighted import GroupedWeights, resolve_groups


class CBGSSampler(StratifiedSampler):
    """Give each class that occurs an equal part of the epoch, from the samples that contain it.

    An epoch has one draw for each (sample, class) pair. A sample with no label is never drawn.

    Args:
        data: a dataset, a list of labels for each sample, or a multi-hot matrix.
        groups: a group for each sample, or True for the dataset's, to keep batches to one group.
            The classes are then equal over an epoch, on average, and not in every batch.
    """

    constant_shares = True

    def __init__(
        self,
        data: Any,
        groups: Any = None,
        ignore: Collection[Any] | None = None,
        **options: Unpack[BatchOptions],
    ) -> None:
        labels = find_multilabels(data, ignore)
        super().__init__(labels.strata(), len(labels), **with_columns(options, data))
        self.classes, self._fingerprint = labels.tags.classes, labels.fingerprint
        self._groups = resolve_groups(groups, data, len(labels))
        if self._groups is None:
            self.set_default_steps(len(labels.rows) // self.global_batch_size)
        else:
            self._weights = GroupedWeights(cbgs_factors(labels), self._groups, are_counts=True)
            self.set_default_steps(self._weights.steps(self.global_batch_size))

    def shares(self, epoch: int) -> Floats:
        return np.ones(len(self.classes))

    def make_plan(self) -> BatchPlan:
        return (
            super().make_plan() if self._groups is None else self._weights.plan(self.epoch_shape())
        )

    def endless_stream(self) -> tuple[Stream, Strata]:
        is_mixed = self._groups is None
        return super().endless_stream() if is_mixed else PlannedSampler.endless_stream(self)

    def class_probabilities(self) -> Floats:
        """The chance that a draw is made for each class, in the order of `classes`."""
        return self._shares_at(self.epoch, 0)

    def settings(self) -> dict[str, Any]:
        groups = None if self._groups is None else self._groups.fingerprint
        return {"labels": self._fingerprint, "groups": groups}

"""Class-balanced grouping and sampling, from Zhu et al. (2019)."""

from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import cbgs_factors
from lightning_sampling.samplers.base import BatchOptions
from lightning_sampling.samplers.stratified import StratifiedSampler
from lightning_sampling.samplers.weighted import WeightedSampler, resolve_groups


class _CountedSampler(WeightedSampler):
    weights_are_counts = True


class CBGSSampler(StratifiedSampler):
    """Give each class that occurs an equal part of the epoch, from the samples that contain it.

    An epoch has one draw for each (sample, class) pair. A sample with no label is never drawn.

    Args:
        data: a dataset, a list of labels for each sample, or a multi-hot matrix.
        groups: a group for each sample, or True for the dataset's, to keep batches to one group.
            The classes are then equal over an epoch, on average, and not in every batch.
    """

    constant_shares = True

    def __init__(self, data: Any, groups: Any = None, **options: Unpack[BatchOptions]) -> None:
        labels = find_multilabels(data)
        super().__init__(labels.strata(), len(labels), **options)
        self.classes, self._fingerprint = labels.tags.classes, labels.fingerprint
        self._grouped: WeightedSampler | None = None
        self.set_default_steps(len(labels.rows) // self.global_batch_size)
        if (found := resolve_groups(groups, data, len(labels))) is not None:
            self._grouped = _CountedSampler(cbgs_factors(labels), groups=found, **options)
            self.set_default_steps(len(self._grouped))

    @property
    def uses_strata(self) -> bool:
        return self._grouped is None

    def shares(self, epoch: int) -> Floats:
        return np.ones(len(self.classes))

    def class_probabilities(self) -> Floats:
        """The chance that a draw is made for each class, in the order of `classes`."""
        return self.stratum_probabilities()

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        if self._grouped is None:
            return super().draw(epoch, steps, slots)
        return self._grouped.draw(epoch, steps, slots)

    def sample_probabilities(self) -> Floats:
        if self._grouped is None:
            return super().sample_probabilities()
        return self._grouped.sample_probabilities()

    def settings(self) -> dict[str, Any]:
        groups = None if self._grouped is None else self._grouped.settings()["groups"]
        return {"labels": self._fingerprint, "groups": groups}

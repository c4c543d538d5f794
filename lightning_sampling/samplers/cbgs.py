"""Class-balanced grouping and sampling, from Zhu et al. (2019)."""

from collections.abc import Collection
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import cbgs_factors
from lightning_sampling.samplers.multilabel import MultiLabelSampler
from lightning_sampling.samplers.options import MultiLabelOptions, with_columns
from lightning_sampling.samplers.weighted import resolve_groups


class CBGSSampler(MultiLabelSampler):
    """Give each class that occurs an equal part of the epoch, from the samples that contain it.

    An epoch has one draw for each (sample, class) pair. A sample with no label is never drawn.

    Args:
        data: a dataset, a list of labels for each sample, or a multi-hot matrix.
        groups: a group for each sample, or True for the dataset's, to keep batches to one group.
            The classes are then equal over an epoch, on average, and not in every batch.
    """

    def __init__(
        self,
        data: Any,
        groups: Any = None,
        ignore: Collection[Any] | None = None,
        **options: Unpack[MultiLabelOptions],
    ) -> None:
        labels = find_multilabels(data, ignore)
        self._groups, self._fingerprint = (
            resolve_groups(groups, data, len(labels)),
            labels.fingerprint,
        )
        factors = None if self._groups is None else cbgs_factors(labels)
        parts = labels, labels.strata(), labels.tags.class_names, factors, self._groups
        super().__init__(*parts, **with_columns(options, data))
        if self._groups is None:
            self.set_default_steps(len(labels.rows) // self.global_batch_size)
        if self.budget is not None and self.learners.shares_follow("train"):
            raise SamplingError(
                "A packed batch does not say which label a sample was drawn for. Give a batch "
                "size, or adapt_source='validation'."
            )

    def shares(self, epoch: int) -> Floats:
        return np.ones(len(self.classes))

    def class_probabilities(self) -> Floats:
        """The chance that a draw is made for each class, in the order of `classes`."""
        self.wait_for_losses()
        return self._shares_at(self.epoch, 0)

    def settings(self) -> dict[str, Any]:
        groups = None if self._groups is None else self._groups.fingerprint
        return {"labels": self._fingerprint, "groups": groups}

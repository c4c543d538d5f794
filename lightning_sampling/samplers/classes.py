"""The base of the samplers whose strata are classes."""

from collections.abc import Collection
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.strata import Strata
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.labels.ignoring import ignored_classes
from lightning_sampling.samplers.options import StratumOptions, with_columns
from lightning_sampling.samplers.stratified import StratifiedSampler


class ClassOptions(StratumOptions, total=False):
    ignore: Collection[Any] | None


class ClassSampler(StratifiedSampler):
    """A `StratifiedSampler` whose strata are the classes of a dataset, or of its labels.

    `ignore` lists labels that are never drawn: by default -100, and -1 where it is no class.
    """

    def __init__(
        self, data: Any, *, ignore: Collection[Any] | None = None, **options: Unpack[StratumOptions]
    ) -> None:
        labels = find_labels(data)
        self.is_ignored = ignored_classes(labels, ignore)
        super().__init__(self._stratify(labels), len(labels), **with_columns(options, data))
        self.classes, self.class_names = labels.classes, labels.class_names
        self._strata_are_classes = len(self.strata) == len(self.classes)
        self.class_counts = labels.counts
        self.labels_fingerprint = labels.fingerprint

    def class_probabilities(self) -> Floats:
        """The chance that a draw is of each class, in the order of `classes`."""
        return self._by_class(self.stratum_probabilities())

    def batch_probabilities(self, step: int) -> Floats:
        """The class probabilities that a step of this epoch was drawn with."""
        return self._by_class(self.plan.shares(self.epoch, step))

    def _validation_strata(self, labels: Labels) -> tuple[Ints, Ints]:
        strata = np.append(self._stratum_of_class, -1)[labels.positions_in(self.classes)]
        return np.arange(len(labels)), strata

    def settings(self) -> dict[str, Any]:
        ignored = [self.class_names[at] for at in np.flatnonzero(self.is_ignored)]
        return {"labels": self.labels_fingerprint} | ({"ignore": str(ignored)} if ignored else {})

    def _stratum_names(self) -> list[str]:
        return self.class_names if self._strata_are_classes else super()._stratum_names()

    def _stratify(self, labels: Labels) -> Strata:
        self._stratum_of_class = np.arange(len(labels.classes))
        self.left_out = self.is_ignored if self.is_ignored.any() else None
        return Strata.from_codes(labels.codes, len(labels.classes))

    def _by_class(self, shares: Floats) -> Floats:
        return shares

"""The base of the samplers for data with several labels a sample."""

from collections.abc import Sequence
from typing import Any

from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.engine.plans import BatchPlan
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Stream
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import MultiLabels
from lightning_sampling.samplers.adapting import AdaptingSampler
from lightning_sampling.samplers.options import MultiLabelOptions
from lightning_sampling.samplers.weighted import GroupedWeights


class MultiLabelSampler(AdaptingSampler):
    """Draws by label, in `strata`; or, if it is given `factors`, each sample so many times."""

    shared_options = MultiLabelOptions
    constant_shares = True

    def __init__(
        self,
        labels: MultiLabels,
        strata: Strata,
        names: Sequence[str],
        factors: Array | None,
        groups: Labels | None,
        **options: Any,
    ) -> None:
        if options.get("within") is not None:
            raise SamplingError("within needs each sample to be in one class or source alone.")
        super().__init__(strata, names, len(labels), **options)
        if groups is not None and self.learners:
            raise SamplingError(
                "With groups, a batch has no share for each label, so it cannot follow losses. "
                "Unset groups, or adapt and focus."
            )
        self.classes = labels.tags.classes
        self._factors = None if factors is None else GroupedWeights(factors, groups, True)
        if self._factors is not None:
            self.set_default_steps(self._factors.steps(self.global_batch_size))

    def make_plan(self) -> BatchPlan:
        if self._factors is None:
            return super().make_plan()
        return self._factors.plan(self.epoch_shape())

    def endless_stream(self) -> tuple[Stream, Strata]:
        if self._factors is None:
            return super().endless_stream()
        return self._factors.endless_stream(self.seed)

    def validation_labels(self, data: Any, name: str = "") -> MultiLabels:
        return find_multilabels(data, ignore=())

    def _validation_strata(self, labels: MultiLabels) -> tuple[Ints, Ints]:
        """A sample's loss counts towards each of its labels."""
        return labels.rows, labels.tags.positions_in(self.classes)

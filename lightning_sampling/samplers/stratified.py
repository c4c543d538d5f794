"""The base of most samplers: strata, and a share of every batch for each."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.plans import BatchPlan, MixedPlan
from lightning_sampling.engine.quotas import normalised
from lightning_sampling.engine.rounds import round_length
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Turns
from lightning_sampling.errors import SamplingError, one_of, warn_about_data, whole_number
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.protocol import Feedback, Losses, paired
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.samplers.base import BatchOptions
from lightning_sampling.samplers.planned import PlannedSampler
from lightning_sampling.samplers.state import from_stored, to_stored, upgraded

_DEFAULT_UPDATE_EVERY = 8


class StratifiedSampler(PlannedSampler):
    """Gives each stratum its share of every batch. A subclass only writes `shares`."""

    constant_shares = False
    """Set this if `shares` ignores the epoch, and earlier epochs need not be counted through."""

    def __init__(self, strata: Strata, size: int, **options: Unpack[BatchOptions]) -> None:
        super().__init__(size, **options)
        self.strata = strata
        one_round = round_length(len(strata), self.global_batch_size)
        self.block_steps = max(1, self.block_steps // one_round) * one_round

    @abstractmethod
    def shares(self, epoch: int) -> Floats:
        """A weight for each stratum, which depends on nothing but the epoch and `feedback`."""

    def make_plan(self) -> BatchPlan:
        if self.feedback is not None:
            dealer, every = self.make_dealer(), self.update_every
            return AdaptivePlan(self.feedback, self._shares_in, self.strata, dealer, every)
        turns = Turns(self.strata, self.seed)
        return MixedPlan(
            turns, self.epoch_shape(), self._shares_in, self.constant_shares, self.bundle
        )

    def stratum_probabilities(self) -> Floats:
        """With all feedback so far."""
        if self.feedback is None:
            return super().stratum_probabilities()
        self.wait_for_losses()
        return self._shares_in(self.epoch)

    def _shares_in(self, epoch: int) -> Floats:
        return normalised(self._shares_with_feedback(epoch), len(self.strata), type(self).__name__)

    def _shares_with_feedback(self, epoch: int) -> Floats:
        return self.shares(epoch)

    # Feedback

    def learn_from(self, feedback: Feedback, update_every: int | None = None) -> None:
        """Call this in `__init__`, and `shares` may read `feedback`.

        Shares stay fixed for `update_every` steps: by default 8, or as many as a loader prefetches.
        """
        one_of("source", feedback.source, ("train", "validation"))
        self.feedback, self._update_every_is_set = feedback, update_every is not None
        self._set_update_every(_DEFAULT_UPDATE_EVERY if update_every is None else update_every)

    @property
    def adaptive_plan(self) -> AdaptivePlan | None:
        if self.feedback is None:
            return None
        if not isinstance(self.plan, AdaptivePlan) or self.bundle > 1:
            raise SamplingError(
                f"The batches of this {type(self).__name__} cannot follow feedback."
            )
        return self.plan

    def observe_now(self, values: Floats, strata: Ints, indices: Ints) -> None:
        """Give feedback outside the order of steps. Every rank must give the same."""
        if plan := self.adaptive_plan:
            plan.settle()
            plan.observe(Losses(values, strata, indices, np.zeros(len(values), np.int64)))

    def prepare(self, epochs: int | None, prefetch: int) -> None:
        super().prepare(epochs, prefetch)
        if (plan := self.adaptive_plan) and not self._update_every_is_set and not plan.blocks:
            self._set_update_every(max(self.update_every, prefetch))
            plan.update_every = self.update_every

    def state_dict(self) -> dict[str, Any]:
        learned: dict[str, Any] = (
            to_stored(self.adaptive_plan.state_dict()) if self.adaptive_plan else {}
        )
        return super().state_dict() | learned

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if plan := self.adaptive_plan:
            plan.load_state_dict(from_stored(upgraded(state)))
            self.learn_from(plan.feedback, plan.update_every)

    def _set_update_every(self, steps: int) -> None:
        self.update_every = whole_number("update_every", steps)
        self.block_steps = self.max_prefetch = self.update_every

    def _before_jump(self, epoch: int, step: int) -> None:
        if plan := self.adaptive_plan:
            first_is_over = self.epoch == 0 < epoch and self.step >= len(self)
            if first_is_over and not (plan.reported or plan.was_fed):
                name = type(self).__name__
                warn_about_data(f"{name} had no feedback for a whole epoch: see report_losses.")
            plan.jump(epoch, step)


class ClassSampler(StratifiedSampler):
    """A `StratifiedSampler` whose strata are the classes of a dataset, or of its labels."""

    def __init__(self, data: Any, **options: Unpack[BatchOptions]) -> None:
        labels = find_labels(data)
        super().__init__(self._stratify(labels), len(labels), **options)
        self.classes, self.class_names = labels.classes, labels.class_names
        self.class_counts = labels.counts
        self.labels_fingerprint = labels.fingerprint

    def class_probabilities(self) -> Floats:
        """The chance that a draw is of each class, in the order of `classes`."""
        return self._by_class(self.stratum_probabilities())

    def batch_probabilities(self, step: int) -> Floats:
        """The class probabilities that a step of this epoch was drawn with."""
        return self._by_class(self.plan.shares(self.epoch, step))

    def report_validation(self, values: Any, labels: Any) -> None:
        found = find_labels(labels)
        _, losses = paired(found.codes, "labels", values)
        position = {label: index for index, label in enumerate(self.classes)}
        codes = np.array([position.get(label, -1) for label in found.classes])[found.codes]
        if not (known := np.flatnonzero(codes >= 0)).size:
            raise SamplingError("No validation label is a training class: label both alike.")
        self.observe_now(losses[known], self._stratum_of_class[codes[known]], known)

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels_fingerprint}

    def _stratify(self, labels: Labels) -> Strata:
        self._stratum_of_class = np.arange(len(labels.classes))
        return Strata.from_codes(labels.codes, len(labels.classes))

    def _by_class(self, shares: Floats) -> Floats:
        return shares

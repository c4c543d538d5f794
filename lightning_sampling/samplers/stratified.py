"""The base of most samplers: strata, and a share of every batch for each."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints
from lightning_sampling.engine.length import RunLength
from lightning_sampling.engine.plans import BatchPlan, MixedPlan
from lightning_sampling.engine.quotas import normalised
from lightning_sampling.engine.rounds import round_length
from lightning_sampling.engine.schedules import Moment
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Turns
from lightning_sampling.errors import SamplingError, one_of, warn_about_data, whole_number
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.protocol import Feedback, Losses
from lightning_sampling.samplers.base import BatchOptions
from lightning_sampling.samplers.planned import PlannedSampler
from lightning_sampling.samplers.state import from_stored, to_stored

_DEFAULT_UPDATE_EVERY = 8
_PARTS_OF_A_LONE_EPOCH = 100


class StratifiedSampler(PlannedSampler):
    """Gives each stratum its share of every batch. A subclass only writes `shares`."""

    constant_shares = False
    """Set this if `shares` ignores the epoch, and earlier epochs need not be counted through."""
    left_out: Array | None = None
    """True for the strata that are never drawn, whatever their `shares`."""

    def __init__(self, strata: Strata, size: int, **options: Unpack[BatchOptions]) -> None:
        super().__init__(size, **options)
        self.strata = strata
        one_round = round_length(len(strata), self.global_batch_size)
        self.block_steps = max(1, self.block_steps // one_round) * one_round

    @abstractmethod
    def shares(self, epoch: int) -> Floats:
        """A weight for each stratum, which depends on nothing but the epoch and `feedback`."""

    @property
    def follows_a_curve(self) -> bool:
        """Whether `shares` has a schedule that, in a run of one epoch, moves by step."""
        return False

    def make_plan(self) -> BatchPlan:
        if self.feedback is not None:
            dealer, every = self.make_dealer(), self.update_every
            plan = AdaptivePlan(self.feedback, self._shares_at, self.strata, dealer, every)
            plan.blocks.start_epoch(self.epoch, again=False)
            return plan
        shape, until = self.epoch_shape(), None if self.constant_shares else self.shares_until
        return MixedPlan(Turns(self.strata, shape), shape, self._shares_at, until, self.bundle)

    def shares_until(self, epoch: int, step: int) -> int:
        if self.feedback is not None:
            return min((step // self.update_every + 1) * self.update_every, len(self))
        moment, steps = self._moment(epoch, step), self.length.steps
        if not steps or not isinstance(moment, Moment) or moment.part == moment.parts - 1:
            return len(self)
        return -(-(moment.part + 1) * steps // moment.parts)

    def stratum_probabilities(self) -> Floats:
        """With all feedback so far; without feedback, the mean over this epoch."""
        if self.feedback is not None:
            self.wait_for_losses()
            return self._shares_at(self.epoch, self.step)
        step, mean = 0, np.zeros(1)
        while step < len(self):
            start, step = step, self.shares_until(self.epoch, step)
            mean = mean + self.plan.shares(self.epoch, start) * ((step - start) / len(self))
        return mean

    def _moment(self, epoch: int, step: int) -> int:
        if epoch or not (steps := self.length.steps) or not self.follows_a_curve:
            return epoch
        parts = min(steps, _PARTS_OF_A_LONE_EPOCH)
        return Moment(epoch, min(step * parts // steps, parts - 1), parts)

    def _shares_at(self, epoch: int, step: int) -> Floats:
        shares = self._shares_with_feedback(self._moment(epoch, step))
        if self.left_out is not None:
            shares = np.where(self.left_out, 0, shares)
        return normalised(shares, len(self.strata), type(self).__name__)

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

    def prepare(self, length: RunLength, prefetch: int) -> None:
        super().prepare(length, prefetch)
        if (plan := self.adaptive_plan) and not self._update_every_is_set and not plan.blocks:
            self._set_update_every(max(self.update_every, prefetch))
            plan.update_every = self.update_every

    def state_dict(self) -> dict[str, Any]:
        if not (plan := self.adaptive_plan):
            return super().state_dict()
        learned: dict[str, Any] = to_stored(plan.state_dict())
        return super().state_dict() | learned | {"strata": self._stratum_names()}

    def take_over(self, state: Mapping[str, Any], rows: Ints | None = None) -> None:
        if (plan := self.adaptive_plan) and "feedback" in state:
            names = state.get("strata") or self._stratum_names()[: len(state["blocks"]["used"])]
            old = {name: position for position, name in enumerate(names)}
            strata = np.array([old.get(name, -1) for name in self._stratum_names()])
            size, numbers = state["fingerprint"]["samples"], np.arange(self.size)
            samples = np.where(numbers < size, numbers, -1) if rows is None else rows
            moves = {(len(old), len(strata)): strata, (size, self.size): samples}
            state = {**state, **to_stored(plan.renumbered(from_stored(state), moves))}
        super().take_over(state)

    def _stratum_names(self) -> list[str]:
        return list(map(str, range(len(self.strata))))

    def _restore(self, state: Mapping[str, Any]) -> None:
        super()._restore(state)
        if self.feedback is not None and "feedback" in state:
            self.learn_from(self.feedback, state["update_every"])
            assert self.adaptive_plan is not None
            self.adaptive_plan.load_state_dict(from_stored(state))

    def _set_update_every(self, steps: int) -> None:
        self.update_every = whole_number("update_every", steps)
        self.block_steps = self.max_prefetch = self.update_every

    def set_length(self, length: RunLength) -> None:
        plan = vars(self).get("plan")
        super().set_length(length)
        if isinstance(plan, AdaptivePlan):  # It reads the schedule as it goes.
            self.plan = plan

    def _before_jump(self, epoch: int, step: int) -> None:
        if plan := self.adaptive_plan:
            first_is_over = self.epoch == 0 < epoch and self.step >= len(self)
            if first_is_over and not (plan.reported or plan.was_fed):
                name = type(self).__name__
                warn_about_data(f"{name} had no feedback for a whole epoch: see report_losses.")
            plan.jump(epoch, step)
        super()._before_jump(epoch, step)

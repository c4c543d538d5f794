"""The base of the samplers with strata, whose draws can follow their losses."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.buckets import even_window, regrouped
from lightning_sampling.engine.focus import AS_ASKED, IN_FULL, Focused
from lightning_sampling.engine.layout import Layout
from lightning_sampling.engine.length import RunLength
from lightning_sampling.engine.levels import Levels, Tree
from lightning_sampling.engine.packing import Budget
from lightning_sampling.engine.plans import BatchPlan
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Laps, Stream
from lightning_sampling.errors import SamplingError, number, one_of, whole_number
from lightning_sampling.feedback.blocks import Stretch
from lightning_sampling.feedback.learners import Focus, Learners
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.protocol import Feedback, Losses
from lightning_sampling.samplers.options import LearningOptions
from lightning_sampling.samplers.planned import MOVING_BUCKET_STEPS, PlannedSampler

_DEFAULT_UPDATE_EVERY = 8


class LearningSampler(PlannedSampler):
    """`make_plan` is the plan without feedback. With `focus` alone, its shares stay exact.

    Args:
        focus: the part of each stratum's draws that follows its samples' latest losses.
        focus_correction: how far `loss_weights` undo that, from 0, not at all, to 1, in full.
            By default it is 1; but if the strata are classes, it rises over each one's first laps.
        update_every: draws are planned for blocks of this many steps, and a block uses the losses
            up to two blocks before it, so that prefetching cannot change the result. By default
            8, or as many batches as the loader prefetches.
    """

    shared_options: type = LearningOptions
    tree: Tree | None = None
    """The levels below the strata, if there are any."""
    _strata_are_classes = False

    def __init__(
        self,
        strata: Strata,
        size: int,
        *,
        focus: float = 0,
        focus_correction: float | None = None,
        update_every: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(size, **options)
        self.strata = strata
        if number("focus", focus, most=1) == 1:
            raise SamplingError(
                "focus=1 is not valid: use a number from 0 to below 1, such as 0.9. The "
                "other draws take turns, so that no sample starves."
            )
        self.focus, self._focus = float(focus), Focus(size) if focus else None
        self.focus_correction = focus_correction and number(
            "focus_correction", focus_correction, most=1
        )
        self._update_every = (
            None if update_every is None else whole_number("update_every", update_every)
        )
        self._prefetch = 0

    @property
    def learners(self) -> Learners:
        return Learners(self.feedback, self._focus)

    def learn_from(self, feedback: Feedback, update_every: int | None = None) -> None:
        """Call this in `__init__`, and `shares` may read `feedback`."""
        one_of("source", feedback.source, ("train", "validation"))
        self.feedback = feedback
        if update_every is not None:
            self._update_every = whole_number("update_every", update_every)
        if feedback.source == "train":
            _ = self.strata.codes  # It takes long for many samples, and a step must not.

    def observe_now(self, source: str, values: Floats, strata: Ints, indices: Ints) -> None:
        """Give feedback outside the order of steps. Every rank must give the same."""
        if plan := self.adaptive_plan:
            plan.settle()
            plan.observe(source, Losses(values, strata, indices, np.zeros(len(values), np.int64)))

    # Blocks

    @property
    def update_every(self) -> int:
        usual = _DEFAULT_UPDATE_EVERY
        if self.lengths is not None:  # A block is then the window, too.
            usual = even_window(len(self), self.bucket_window or MOVING_BUCKET_STEPS)
        return self._update_every or max(usual, self._prefetch)

    def prepare(self, length: RunLength, prefetch: int) -> None:
        super().prepare(length, prefetch)
        if self.learners and (plan := self.adaptive_plan) and not plan.blocks:
            self._prefetch = max(self._prefetch, prefetch)
            plan.update_every = self.update_every

    def _whole_plan(self) -> BatchPlan:
        if self.budget is not None or not self.learners:
            return super()._whole_plan()
        if self.feedback is not None and self.bundle > 1:
            raise SamplingError(
                f"The batches of this {type(self).__name__} cannot follow feedback."
            )
        regroup = None if self.lengths is None else partial(regrouped, self.lengths)
        parts = self._stretches, *self.endless_stream(), self.make_dealer()
        plan = AdaptivePlan(self.learners, *parts, self.update_every, regroup)
        plan.blocks.start_epoch(self.epoch, again=False)
        return plan

    def _token_window(self, budget: Budget, strata: Strata) -> int:
        return self.update_every if self.learners else super()._token_window(budget, strata)

    def endless_stream(self) -> tuple[Stream, Strata]:
        key = self.key("blocks")
        if self._focus is not None:
            levels = Levels(self.tree or Tree([self.strata], [None]), key)
            correction = self.focus_correction
            if correction is None and not self._strata_are_classes:
                correction = 1  # Any less would shift the classes' shares, unknown to `ClassPrior`.
            return Focused(levels, self.focus, self._focus.scores, correction), self.strata
        return Laps(self.strata, key) if self.tree is None else Levels(self.tree, key), self.strata

    @property
    def _rounds_by_block(self) -> bool:
        """Otherwise every slot has the stratum that it would have without feedback."""
        return self.feedback is not None or self.budget is not None

    def _stretches(self, epoch: int, start: int, stop: int) -> list[Stretch]:
        if self._rounds_by_block:
            return self._stretches_of_shares(epoch, start, stop)
        stretches = []
        while start < stop:
            strata = self._layout.strata(epoch, start, stop)
            stretches.append(Stretch(len(strata), self._layout.plan.shares(epoch, start), strata))
            start += len(strata)
        return stretches

    def _stretches_of_shares(self, epoch: int, start: int, stop: int) -> list[Stretch]:
        return super()._stretches(epoch, start, stop)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.make_plan(), self.epoch_shape(), self.shares_until)

    def _forget_plans(self) -> None:
        super()._forget_plans()
        vars(self).pop("_layout", None)

    # Loss weights

    def loss_weights(self, step: int, indices: Ints) -> Floats:
        weights = super().loss_weights(step, indices)
        return weights * self._corrections(step, indices)[:, AS_ASKED] if self.focus else weights

    def importance_weights(self, step: int, indices: Ints) -> Floats:
        weights = super().importance_weights(step, indices)
        return weights * self._corrections(step, indices)[:, IN_FULL] if self.focus else weights

    def _corrections(self, step: int, indices: Ints) -> Floats:
        assert self.adaptive_plan is not None
        return self.adaptive_plan.corrections(step, np.asarray(indices))

    # State

    def fingerprint(self) -> dict[str, Any]:
        own = {"focus": self.focus, "focus_correction": self.focus_correction}
        return super().fingerprint() | (own if self.focus else {})

    def _restore(self, state: Mapping[str, Any]) -> None:
        if self.learners and "feedback" in state:
            self._update_every = state["update_every"]
        super()._restore(state)

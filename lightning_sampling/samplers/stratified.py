"""The base of most samplers: strata, and a share of every batch for each."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, checksum
from lightning_sampling.engine.buckets import even_window, regrouped
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.length import RunLength
from lightning_sampling.engine.levels import Levels, Tree
from lightning_sampling.engine.plans import BatchPlan, MixedPlan
from lightning_sampling.engine.quotas import normalised
from lightning_sampling.engine.rounds import round_length
from lightning_sampling.engine.stages import Stages
from lightning_sampling.engine.strata import OverlappingStrata, Strata
from lightning_sampling.engine.streams import Laps, Stream, Turns
from lightning_sampling.engine.timeline import Timeline
from lightning_sampling.errors import SamplingError, number, one_of, whole_number
from lightning_sampling.feedback.blocks import Stretch
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.protocol import Feedback, Losses
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.samplers.options import BatchOptions, StratumOptions, read_levels
from lightning_sampling.samplers.planned import MOVING_BUCKET_STEPS, PlannedSampler

_DEFAULT_UPDATE_EVERY = 8


class StratifiedSampler(PlannedSampler):
    """Gives each stratum its share of every batch. A subclass only writes `shares`.

    Args:
        within: a value for each sample, such as its patient, or a list of such levels. Below each
            stratum, a level's values take turns, and then their samples do.
        within_power: a value is drawn in proportion to its number of samples to this power.
    """

    shared_options = StratumOptions
    constant_shares = False
    """Set this if `shares` ignores the epoch, and earlier epochs need not be counted through."""
    left_out: Array | None = None
    """True for the strata that are never drawn, whatever their `shares`."""

    stages: Sequence[Stages] = ()
    """Those that `shares` follows, so that they change at their exact steps."""

    def __init__(
        self,
        strata: Strata,
        size: int,
        *,
        within: Any = None,
        within_power: float = 0,
        **options: Unpack[BatchOptions],
    ) -> None:
        super().__init__(size, **options)
        self.strata = strata
        self.tree: Tree | None = None
        self._level_settings: dict[str, Any] = {}
        if within is not None:
            self._add_levels(read_levels(within, size), number("within_power", within_power))
        elif within_power:
            raise SamplingError("within_power needs within, the values that it weighs.")
        self._timeline: Timeline | None = None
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
            regroup = None if self.lengths is None else partial(regrouped, self.lengths)
            parts = self._stretches, *self.endless_stream(), self.make_dealer()
            plan = AdaptivePlan(self.feedback, *parts, self.update_every, regroup)
            plan.blocks.start_epoch(self.epoch, again=False)
            return plan
        shape, until = self.epoch_shape(), None if self.constant_shares else self.shares_until
        return MixedPlan(self.make_stream(shape), shape, self._shares_at, until, self.bundle)

    def make_stream(self, shape: Shape) -> Stream:
        return Turns(self.strata, shape) if self.tree is None else self.endless_stream()[0]

    def endless_stream(self) -> tuple[Stream, Strata]:
        key = self.key("blocks")
        return Laps(self.strata, key) if self.tree is None else Levels(self.tree, key), self.strata

    def _add_levels(self, levels: list[Labels], power: float) -> None:
        if isinstance(self.strata, OverlappingStrata):
            raise SamplingError("within needs each sample to be in one class or source alone.")
        self.tree = Tree.of(self.strata, [level.codes for level in levels], power)
        checksums = " ".join(checksum(level.codes) for level in levels)
        self._level_settings = {"within": f"checksum {checksums}", "within_power": power}

    @property
    def timeline(self) -> Timeline:
        known = self._timeline
        if known is None or (known.length, known.steps) != (self.length, len(self)):
            known = Timeline(self.length, len(self), self.stages, self.follows_a_curve)
        self._timeline = known
        return known

    def shares_until(self, epoch: int, step: int) -> int:
        if plan := self.adaptive_plan:
            return min(plan.end_of_block(step), self.timeline.next_stage(epoch, step))
        return self.timeline.next_change(epoch, step)

    def stratum_probabilities(self) -> Floats:
        """With all feedback so far; without feedback, the mean over this epoch."""
        if self.feedback is not None:
            self.wait_for_losses()
            return self._shares_at(self.epoch, self.step)
        shares_at = self._shares_at if self.budget else self.plan.shares
        return self._mean(shares_at, self.epoch, 0, len(self))

    def _mean(
        self, shares_at: Callable[[int, int], Floats], epoch: int, start: int, stop: int
    ) -> Floats:
        mean, steps = np.zeros(1), stop - start
        for first, count in self.timeline.stretches(epoch, start, stop):
            mean = mean + shares_at(epoch, first) * (count / steps)
        return mean

    def _stretches(self, epoch: int, start: int, stop: int) -> list[Stretch]:
        """A block is cut where a stage begins. Each part has the mean of its steps' shares."""
        if not self.stages and self.lengths is None:  # Its few steps need no mean.
            return super()._stretches(epoch, start, stop)
        return [
            Stretch(steps, self._mean(self._shares_at, epoch, first, first + steps))
            for first, steps in self.timeline.stage_parts(epoch, start, stop)
        ]

    def _shares_at(self, epoch: int, step: int) -> Floats:
        shares = self._shares_with_feedback(self.timeline.moment(epoch, step))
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
        usual = _DEFAULT_UPDATE_EVERY
        if self.lengths is not None:  # A block is then the window, too.
            usual = even_window(len(self), self.bucket_window or MOVING_BUCKET_STEPS)
        self._set_update_every(usual if update_every is None else update_every)

    @property
    def adaptive_plan(self) -> AdaptivePlan | None:
        if self.feedback is None:
            return self.token_plan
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
        plan = self.feedback and self.adaptive_plan
        if plan and not self._update_every_is_set and not plan.blocks:
            self._set_update_every(max(self.update_every, prefetch))
            plan.update_every = self.update_every

    def _stratum_names(self) -> list[str]:
        return list(map(str, range(len(self.strata))))

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | self._level_settings

    def _restore(self, state: Mapping[str, Any]) -> None:
        if self.feedback is not None and "feedback" in state:
            self.learn_from(self.feedback, state["update_every"])
        super()._restore(state)

    def _set_update_every(self, steps: int) -> None:
        self.update_every = whole_number("update_every", steps)
        self.block_steps = self.max_prefetch = self.update_every

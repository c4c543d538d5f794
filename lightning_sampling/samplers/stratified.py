"""The base of most samplers: strata, and a share of every batch for each."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, checksum
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.levels import Levels, Tree
from lightning_sampling.engine.plans import BatchPlan, MixedPlan
from lightning_sampling.engine.quotas import normalised
from lightning_sampling.engine.rounds import round_length
from lightning_sampling.engine.stages import Stages
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Stream, Turns
from lightning_sampling.engine.timeline import Timeline
from lightning_sampling.errors import SamplingError, listing, number
from lightning_sampling.feedback.blocks import Stretch
from lightning_sampling.feedback.plan import no_finite_loss
from lightning_sampling.feedback.protocol import paired
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.samplers.learning import LearningSampler
from lightning_sampling.samplers.options import LearningOptions, StratumOptions, read_levels


class StratifiedSampler(LearningSampler):
    """Gives each stratum its share of every batch. A subclass only writes `shares`.

    Args:
        within: a value for each sample, such as its patient, or a list of such levels. Below each
            stratum, a level's values take turns, and then their samples do.
        within_power: a value is drawn in proportion to its number of samples to this power.
    """

    shared_options: type = StratumOptions
    constant_shares = False
    """Set this if `shares` ignores the epoch, and earlier epochs need not be counted through."""
    left_out: Array | None = None
    """True for the strata that are never drawn, whatever their `shares`."""

    _validation_advice = "Label both alike: beside labels=, give val_labels=."
    stages: Sequence[Stages] = ()
    """Those that `shares` follows, so that they change at their exact steps."""

    def __init__(
        self,
        strata: Strata,
        size: int,
        *,
        within: Any = None,
        within_power: float = 0,
        **options: Unpack[LearningOptions],
    ) -> None:
        super().__init__(strata, size, **options)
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
        shape, until = self.epoch_shape(), None if self.constant_shares else self.shares_until
        return MixedPlan(self.make_stream(shape), shape, self._shares_at, until, self.bundle)

    def make_stream(self, shape: Shape) -> Stream:
        return (
            Turns(self.strata, shape)
            if self.tree is None
            else Levels(self.tree, self.key("blocks"))
        )

    def _add_levels(self, levels: list[Labels], power: float) -> None:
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
        if self._rounds_by_block and (plan := self.adaptive_plan):
            return min(plan.end_of_block(step), self.timeline.next_stage(epoch, step))
        return self.timeline.next_change(epoch, step)

    def stratum_probabilities(self) -> Floats:
        """With all feedback so far; without feedback, the mean over this epoch."""
        if self.feedback is not None:
            self.wait_for_losses()
            return self._shares_at(self.epoch, self.step)
        shares_at = self._shares_at if self.adaptive_plan else self.plan.shares
        return self._mean(shares_at, self.epoch, 0, len(self))

    def _mean(
        self, shares_at: Callable[[int, int], Floats], epoch: int, start: int, stop: int
    ) -> Floats:
        mean, steps = np.zeros(1), stop - start
        for first, count in self.timeline.stretches(epoch, start, stop):
            mean = mean + shares_at(epoch, first) * (count / steps)
        return mean

    def _stretches_of_shares(self, epoch: int, start: int, stop: int) -> list[Stretch]:
        """A block is cut where a stage begins. Each part has the mean of its steps' shares."""
        if not self.stages and self.lengths is None:  # Its few steps need no mean.
            return super()._stretches_of_shares(epoch, start, stop)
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

    def report_validation(self, values: Any, labels: Any) -> None:
        found = self.validation_labels(labels)
        _, losses = paired(np.arange(len(found)), "labels", values)
        rows, strata = self._validation_strata(found)
        if not (known := strata >= 0).any():
            theirs = getattr(found, "tags", found).classes
            raise SamplingError(
                f"No validation label ({listing(theirs, 3)}) is a class or source of the sampler "
                f"({listing(self._stratum_names(), 3)}). {self._validation_advice}"
            )
        if not np.isfinite(losses).any():
            raise no_finite_loss("a whole validation")
        self.observe_now("validation", losses[rows[known]], strata[known], rows[known])

    def _validation_strata(self, labels: Any) -> tuple[Ints, Ints]:
        """Rows of the validation set, and the stratum that each counts towards, or -1."""
        return np.arange(len(labels)), labels.positions_in(self._stratum_names(), by_name=True)

    def _stratum_names(self) -> list[str]:
        return list(map(str, range(len(self.strata))))

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | self._level_settings

"""Samplers that are put together from a batch plan and a stream, and the layers above those."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, checksum
from lightning_sampling.engine.buckets import BucketedPlan, even_window
from lightning_sampling.engine.length import RunLength
from lightning_sampling.engine.packing import Budget
from lightning_sampling.engine.plans import BatchPlan
from lightning_sampling.engine.strata import Rows, Strata
from lightning_sampling.engine.streams import Stream
from lightning_sampling.errors import SamplingError, warn_about_data, whole_number
from lightning_sampling.feedback.blocks import Stretch
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.tokens import TokenPlan, same_part
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.options import read_lengths
from lightning_sampling.samplers.state import from_stored, to_stored

_FEWEST_BUCKET_STEPS, _USUAL_BUCKET_STEPS = 128, 512
_BUCKET_STEPS_A_STRATUM = 256
"""Each stratum is sorted on its own, so many strata need a longer window."""
MOVING_BUCKET_STEPS = 64
"""Fewer, since shares stay fixed for a window."""
_WINDOW_DRAWS = 1 << 17
_FEWEST_PACKED_BATCHES, _USUAL_PACKED_BATCHES = 32, 256


def groups_cannot_be_packed() -> SamplingError:
    return SamplingError(
        "max_tokens packs draws from a whole window, which would mix the groups. Use "
        "bucket_by with a batch size."
    )


class PlannedSampler(GlobalBatchSampler):
    """A subclass only writes `make_plan`.

    Args:
        bucket_by: a length for each sample. Draws are regrouped so that a batch's are similar.
        max_tokens: in place of a batch size, the most samples times longest length on a device.
        bucket_window: the steps whose draws are regrouped together.
    """

    constant_shares = True
    """Whether each stratum has the same share in all epochs."""

    def __init__(
        self,
        size: int,
        *,
        bucket_by: Any = None,
        max_tokens: int | None = None,
        bucket_window: int | None = None,
        **options: Any,
    ) -> None:
        if bucket_by is None and (max_tokens, bucket_window) != (None, None):
            raise SamplingError(
                "max_tokens and bucket_window need bucket_by, each sample's length."
            )
        self.lengths = None if bucket_by is None else read_lengths(bucket_by, size)
        self.bucket_window = bucket_window and whole_number("bucket_window", bucket_window)
        if self.lengths is not None and max_tokens is not None:
            if options.get("batch_size") or options.get("global_batch_size"):
                raise SamplingError("Give max_tokens or a batch size, not both.")
            self.budget = Budget.of(self.lengths, whole_number("max_tokens", max_tokens))
            options["batch_size"] = 1  # So the default epoch is counted in draws.
        super().__init__(size, **options)

    @abstractmethod
    def make_plan(self) -> BatchPlan: ...

    def endless_stream(self) -> tuple[Stream, Strata]:
        """For `max_tokens`: a stream that goes by the count of draws alone, and its strata."""
        raise groups_cannot_be_packed()

    @cached_property
    def plan(self) -> BatchPlan:
        return self._whole_plan()

    def _whole_plan(self) -> BatchPlan:
        """That of `make_plan`, with the layers above it."""
        if self.budget is not None:
            return self._token_plan(self.budget)
        plan = self.make_plan()
        if self.lengths is None:
            return plan
        wanted = max(_USUAL_BUCKET_STEPS, _BUCKET_STEPS_A_STRATUM * len(self._stratum_names()))
        most = min(_WINDOW_DRAWS // self.global_batch_size, wanted)
        window = even_window(len(self), self.bucket_window or max(most, _FEWEST_BUCKET_STEPS))
        return BucketedPlan(plan, self.epoch_shape(), self.lengths, window, self.shares_until)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        return self.plan.draw(epoch, steps, slots)

    def stratum_probabilities(self) -> Floats:
        return self.plan.shares(self.epoch, self.step)

    def sample_probabilities(self) -> Floats:
        return self.plan.stream.probability(self.stratum_probabilities(), slice(None))

    def draw_probabilities(self, step: int, indices: Rows) -> Floats:
        return self.plan.stream.probability(self.plan.shares(self.epoch, step), indices)

    def _shares_at(self, epoch: int, step: int) -> Floats:
        return np.ones(1)

    def _stretches(self, epoch: int, start: int, stop: int) -> list[Stretch]:
        """The shares for a block of an adaptive plan."""
        return [Stretch(stop - start, self._shares_at(epoch, start))]

    def _forget_plans(self) -> None:
        super()._forget_plans()
        vars(self).pop("plan", None)

    # A token budget

    @property
    def token_plan(self) -> TokenPlan | None:
        return self.plan if self.budget is not None and isinstance(self.plan, TokenPlan) else None

    def set_default_steps(self, steps: int) -> None:
        super().set_default_steps(
            steps if self.budget is None else int(steps / self.budget.samples)
        )

    def _token_plan(self, budget: Budget) -> TokenPlan:
        if self.bundle > 1:
            raise SamplingError("max_tokens would part the K samples of a class: use a batch size.")
        stream, strata = self.endless_stream()
        window = self._token_window(budget, strata)
        parts = self._stretches, stream, strata, self.make_dealer()
        return TokenPlan(self.learners, *parts, window, budget, self.rank, self.epoch)

    def _token_window(self, budget: Budget, strata: Strata) -> int:
        return even_window(len(self), self.bucket_window or self._packed_steps(budget, strata))

    def _packed_steps(self, budget: Budget, strata: Strata) -> int:
        """Copies of a sample are packed together, so a window avoids going round any stratum."""
        if not self.constant_shares:
            return MOVING_BUCKET_STEPS
        shares = self._shares_at(0, 0)
        one_lap = np.min(strata.sizes[shares > 0] / shares[shares > 0])
        usual = max(_WINDOW_DRAWS / budget.samples, _USUAL_PACKED_BATCHES)
        batches = max(min(usual, one_lap / budget.samples), _FEWEST_PACKED_BATCHES)
        return math.ceil(batches / self.num_replicas)

    def block_end(self, step: int, most: int) -> int:
        if (plan := self.adaptive_plan) is None:
            return super().block_end(step, most)
        return min(step + most, plan.end_of_block(step), self.shares_until(self.epoch, step))

    def _batches(self, epoch: int, start: int) -> Iterator[Ints]:
        plan = self.token_plan
        return super()._batches(epoch, start) if plan is None else plan.own_batches(start)

    @property
    def draws_a_step(self) -> float:
        return self.global_batch_size * (1 if self.budget is None else self.budget.samples)

    def usual_tokens(self, step: int) -> float:
        """The sum of lengths in a device's batch: the window's mean, or that of natural data."""
        if self.lengths is None:
            raise SamplingError("The sampler knows no lengths: give it bucket_by.")
        if (plan := self.token_plan) is not None:
            return plan.usual_batch(step)[1]
        return self._mean_length * self.batch_size

    @cached_property
    def _mean_length(self) -> float:
        return float(np.mean(np.asarray(self.lengths)))

    def batch_weight(self, step: int) -> float:
        plan = self.token_plan
        return 1 if plan is None else self.size_of_step(step) / plan.usual_batch(step)[0]

    def size_of_step(self, step: int) -> int:
        if (plan := self.token_plan) is None:
            return self.batch_size
        return int(plan.steps(step, step + 1).sizes[self.rank])

    def global_batches(self, start: int, stop: int) -> Any:
        """With `max_tokens`, a list with each rank's batch of each step."""
        if (plan := self.token_plan) is None:
            return super().global_batches(start, stop)
        samples, ends = plan.steps(start, stop)
        return np.split(samples, ends[:-1])

    # State

    @property
    def adaptive_plan(self) -> AdaptivePlan | None:
        goes_by_blocks = self.budget is not None or self.learners
        return self.plan if goes_by_blocks and isinstance(self.plan, AdaptivePlan) else None

    def fingerprint(self) -> dict[str, Any]:
        found = super().fingerprint()
        if self.lengths is not None:
            found |= {"bucket_by": self._lengths_checksum, "bucket_window": self.bucket_window}
        if self.budget is not None:  # The rest follow the number of devices.
            found |= {"max_tokens": self.budget.tokens, "global_batch_size": None}
            found["steps_per_epoch"] = self._steps_given
        return found

    @cached_property
    def _lengths_checksum(self) -> str:
        return f"checksum {checksum(np.asarray(self.lengths))}"

    def state_dict(self) -> dict[str, Any]:
        if not (plan := self.adaptive_plan):
            return super().state_dict()
        if isinstance(plan, TokenPlan) and not self.learners:
            plan.forget_before(self.step)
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
        return ["0"]

    def _restore(self, state: Mapping[str, Any]) -> None:
        given = self.length
        super()._restore(state)
        if "blocks" in state and (plan := self.adaptive_plan):
            if (steps := state.get("steps", len(self))) != len(self):
                self.length = self._length_on_these_devices(given, steps)
            plan.load_state_dict(from_stored(state))
            self.cursor.restore(self.epoch, plan.reported)

    def _length_on_these_devices(self, given: RunLength, saved_steps: int) -> RunLength:
        """Schedules go on from where they were. A Trainer knows best how many steps there are."""
        progress = self.length.progress(saved_steps, self.epoch, self.step)
        length = given if given.total else self.length.scaled(saved_steps, len(self))
        step = same_part(self.step, saved_steps, len(self))
        return length.moved_to(progress, len(self), self.epoch, step)

    def set_length(self, length: RunLength) -> None:
        plan = vars(self).get("plan")
        super().set_length(length)
        if isinstance(plan, AdaptivePlan):  # It reads the schedule as it goes.
            self.plan = plan

    def _before_jump(self, epoch: int, step: int) -> None:
        if plan := self.adaptive_plan:
            first_is_over = self.epoch == 0 < epoch and self.step >= len(self)
            if first_is_over and self.learners and not (plan.reported or plan.was_fed):
                name = type(self).__name__
                warn_about_data(f"{name} had no feedback for a whole epoch: see report_losses.")
            plan.jump(epoch, step)
        super()._before_jump(epoch, step)

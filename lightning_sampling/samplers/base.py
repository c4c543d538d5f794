"""The base class, which joins a rule for drawing to a dealer and a cursor."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypedDict

import numpy as np
from torch.utils.data import Sampler

from lightning_sampling.engine.arrays import Floats, Ints, chunks
from lightning_sampling.engine.cursor import Cursor
from lightning_sampling.engine.dealing import Dealer, Shape
from lightning_sampling.engine.shuffle import derive_key
from lightning_sampling.engine.strata import Rows
from lightning_sampling.errors import SamplingError, listing, whole_number, within_limit
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.protocol import Feedback
from lightning_sampling.feedback.queue import Route
from lightning_sampling.ranks import Ranks
from lightning_sampling.samplers.state import FORMAT, check_state, upgraded

# Enough indices to hide NumPy's cost a call, and few enough to stay in the cache.
_BLOCK_INDICES = 1 << 16
_FIRST_BLOCK_INDICES = 1 << 12


class DeviceOptions(TypedDict, total=False):
    batch_size: int | None
    global_batch_size: int | None
    seed: int
    num_replicas: int | None
    rank: int | None


class BatchOptions(DeviceOptions, total=False):
    """The keywords that every sampler takes; `GlobalBatchSampler` explains them."""

    steps_per_epoch: int | None


class GlobalBatchSampler(Sampler[list[int]], ABC):
    """Yields this rank's `list[int]` for each step. A subclass only writes `draw`.

    A pass that runs to its end moves on to the next epoch, so `set_epoch` is optional.

    Args:
        size: the number of samples in the dataset.
        batch_size: samples a step on each device.
        global_batch_size: samples a step over all devices. Give exactly one of the two.
        steps_per_epoch: by default `size // global_batch_size`, and at least 1.
        seed: the only source of randomness; no global generator is read or moved.
        num_replicas, rank: by default those of `torch.distributed`, if it is running.
    """

    bundle = 1
    """Slots are dealt in runs of this many, which stay together on one rank."""
    shuffles_batches = True
    max_prefetch: int | None = None
    """How many batches a loader may draw ahead of training without changing them."""
    feedback: Feedback | None = None
    route = Route()
    """How `report_losses` reaches the other ranks. A framework's adapter sets it."""

    def __init__(
        self,
        size: int,
        *,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        steps_per_epoch: int | None = None,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            own = [*inspect.signature(type(self)).parameters][1:-1]
            raise SamplingError(
                f"{type(self).__name__} has no option {listing(unknown)}. Its options are "
                f"{listing(dict.fromkeys([*own, *BatchOptions.__annotations__]), most=40)}."
            )
        if size < 1:
            raise SamplingError("The dataset is empty: there is nothing to sample.")
        within_limit("samples", size, "Split the data.")
        self.size, self.seed = int(size), whole_number("seed", seed, least=0)
        self._ranks = Ranks.resolve(num_replicas, rank)
        self.num_replicas, self.rank = self._ranks.num_replicas, self._ranks.rank
        self.batch_size = self._ranks.batch_size(batch_size, global_batch_size)
        self.global_batch_size = self.batch_size * self.num_replicas
        self.block_steps = max(1, _BLOCK_INDICES // self.batch_size)
        self._steps_given = steps_per_epoch
        self.set_default_steps(self.size // self.global_batch_size)
        self.epochs: int | None = None
        self.cursor = Cursor(self._before_jump)
        self.data_settings: dict[str, Any] = {}
        """What a loader knows about the dataset and the sampler does not; see `settings`."""
        self._counted: tuple[int, Floats] | None = None

    @abstractmethod
    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        """The sample in each of some slots of some global batches.

        `steps` is a column of consecutive steps, and `slots` has a row for each of them, with
        values below `global_batch_size`. The answer for a slot must not depend on what else is
        asked. Neighbouring slots go to different ranks, so keep a stratum in one run of slots.
        """

    def settings(self) -> dict[str, Any]:
        """Strings and numbers that must be the same on every rank, and after a resume.

        A subclass adds its own to those of `super().settings()`.
        """
        return {}

    def key(self, *purpose: int | str) -> int:
        """A key for the functions of `engine.shuffle`, derived from the seed."""
        return derive_key(self.seed, *purpose)

    def set_default_steps(self, steps: int) -> None:
        """Set the epoch's length, unless the user gave one."""
        given = self._steps_given
        self.steps_per_epoch = whole_number(
            "steps_per_epoch", max(1, steps) if given is None else given
        )
        draws = self.steps_per_epoch * self.global_batch_size
        within_limit("draws an epoch", draws, "Lower steps_per_epoch.")

    def prepare(self, epochs: int | None, prefetch: int) -> None:
        """Learn from a loader how long the run is, and how many batches it draws ahead."""
        self.epochs = self.epochs or epochs

    # Position

    @property
    def epoch(self) -> int:
        return self.cursor.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch)

    @property
    def step(self) -> int:
        """How many of the epoch's steps are finished."""
        return self.cursor.step

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or stay where `load_state_dict` left off within it."""
        self.cursor.set_epoch(whole_number("epoch", epoch, least=0))

    @property
    def sampler(self) -> SimpleNamespace:
        """Where Lightning and Fabric call `set_epoch` on a plain DataLoader's batch sampler."""
        return SimpleNamespace(set_epoch=self.cursor.suggest_epoch)

    def _before_jump(self, epoch: int, step: int) -> None:
        """For a subclass that keeps something in step with the cursor."""

    # Batches

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, since a DataLoader with workers calls iter() once more than it reads.
        for batch in self.cursor.hand_out(self.begin_pass()):
            yield batch.tolist()

    def begin_pass(self) -> Iterator[Ints]:
        """This rank's batches from the cursor to the epoch's end. Reading them moves nothing."""
        self._ranks.check_still_true()
        self.cursor.begin_pass(len(self))
        return self._batches(self.epoch, self.step)

    def _batches(self, epoch: int, start: int) -> Iterator[Ints]:
        # A short first block makes the first batch immediate.
        dealer, most = self.make_dealer(), max(1, _FIRST_BLOCK_INDICES // self.batch_size)
        while start < len(self):
            steps = np.arange(start, self.block_end(start, most))[:, None]
            yield from self.draw(epoch, steps, dealer.slots(epoch, steps, self.rank))
            start, most = start + len(steps), self.block_steps

    def block_end(self, step: int, most: int) -> int:
        """Where to stop drawing from `step`: after `most` steps, or at its block's end."""
        return min(step + most, (step // self.block_steps + 1) * self.block_steps, len(self))

    def epoch_shape(self) -> Shape:
        return Shape(len(self), self.global_batch_size, self.seed)

    def make_dealer(self) -> Dealer:
        return Dealer(self.epoch_shape(), self.num_replicas, self.bundle, self.shuffles_batches)

    def global_batches(self, start: int, stop: int) -> Ints:
        """Whole global batches of the current epoch, for steps within one block."""
        steps = np.arange(start, stop)[:, None]
        return self.draw(self.epoch, steps, np.arange(self.global_batch_size) + 0 * steps)

    def sample_probabilities(self) -> Floats:
        """Each sample's share of this epoch's draws."""
        counts = np.zeros(self.size)
        for part in chunks(len(self), self.block_steps):
            np.add.at(counts, self.global_batches(part.start, part.stop), 1)
        return counts / (len(self) * self.global_batch_size)

    def draw_probabilities(self, step: int, indices: Rows) -> Floats:
        """The chance that each of these samples had in a slot of a step of this epoch."""
        if self._counted is None or self._counted[0] != self.epoch:
            self._counted = self.epoch, self.sample_probabilities()
        return self._counted[1][indices]

    # Feedback

    @property
    def adaptive_plan(self) -> AdaptivePlan | None:
        """The plan that follows `feedback`, if there is any."""
        return None

    @property
    def non_finite_count(self) -> int:
        """How many NaN or infinite values were skipped."""
        self.wait_for_losses()
        return self.adaptive_plan.non_finite if self.adaptive_plan else 0

    @property
    def loss_source(self) -> str | None:
        """Whose losses it wants: those of "train" steps, of "validation" steps, or none."""
        if self.feedback is not None:
            return self.feedback.source
        return None if type(self).report_losses is GlobalBatchSampler.report_losses else "train"

    def report_losses(self, values: Any) -> None:
        """Report on the oldest batch that has had no report. Every rank must call this.

        `values` has one value for each sample of this rank's batch, or is None for a skipped step.
        A sampler without feedback ignores them.
        """
        if plan := self.adaptive_plan:
            if plan.reported >= self.step:
                raise SamplingError("report_losses was called more often than batches were drawn.")
            plan.report(values, self.route)

    def report_validation(self, values: Any, labels: Any) -> None:
        """Report a value and a label for each sample of a whole validation, on every rank."""

    def wait_for_losses(self) -> None:
        """Finish the gathers that `report_losses` started, and apply what they bring."""
        if plan := self.adaptive_plan:
            plan.wait()

    # State

    def fingerprint(self) -> dict[str, Any]:
        return {
            "sampler": type(self).__name__,
            "samples": self.size,
            "seed": self.seed,
            "global_batch_size": self.global_batch_size,
            "steps_per_epoch": self.steps_per_epoch,
            **self.settings(),
            **self.data_settings,
        }

    def state_dict(self) -> dict[str, Any]:
        """Tensors and primitives only, and the same on every rank."""
        position = {"epochs": self.epochs, "epoch": self.epoch, "step": self.step}
        return {"format": FORMAT, "fingerprint": self.fingerprint(), **position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a saved position. Schedules keep the run length that was saved."""
        state = upgraded(state)
        check_state(state, self.fingerprint(), self.num_replicas)
        self.epochs, self._counted = state["epochs"], None
        self.cursor.restore(state["epoch"], state["step"])

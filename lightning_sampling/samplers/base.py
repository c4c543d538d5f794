"""The base class, which deals global batches to ranks and owns position and state."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypedDict

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from lightning_sampling.engine.arrays import Floats, Ints, chunks
from lightning_sampling.engine.shuffle import GOLDEN_RATIO, derive_key, hashed, shuffled_range
from lightning_sampling.errors import SamplingError, exactly_one, whole_number, within_limit
from lightning_sampling.samplers.state import FORMAT, check_state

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


def resolve_rank(num_replicas: int | None, rank: int | None) -> tuple[int, int]:
    running = dist.is_available() and dist.is_initialized()
    if num_replicas is None:
        num_replicas = dist.get_world_size() if running else 1
    if rank is None and num_replicas != 1 and not running:
        raise SamplingError(f"num_replicas={num_replicas} needs rank=... as well.")
    if rank is None:
        rank = 0 if num_replicas == 1 else dist.get_rank()
    if whole_number("rank", rank, least=0) >= whole_number("num_replicas", num_replicas):
        raise SamplingError(f"rank={rank} is not valid: use 0 to {num_replicas - 1}.")
    return int(num_replicas), int(rank)


def check_not_built_early(assumed_alone: bool) -> None:
    if (
        assumed_alone
        and dist.is_available()
        and dist.is_initialized()
        and dist.get_world_size() > 1
    ):
        raise SamplingError(
            "This sampler was built before the processes started, so every rank would get the same "
            "batches. Build it later, use SamplingDataModule, or pass num_replicas and rank."
        )


def device_batch_size(batch_size: int | None, global_batch_size: int | None, replicas: int) -> int:
    exactly_one(batch_size=batch_size, global_batch_size=global_batch_size)
    if batch_size is not None:
        return whole_number("batch_size", batch_size)
    each, left = divmod(whole_number("global_batch_size", global_batch_size), replicas)
    if left:
        raise SamplingError(
            f"global_batch_size={global_batch_size} cannot be split over {replicas} devices. "
            f"Use a multiple of {replicas}, such as {(each + 1) * replicas}."
        )
    return each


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
    ) -> None:
        if size < 1:
            raise SamplingError("The dataset is empty: there is nothing to sample.")
        within_limit("samples", size, "Split the data.")
        self.size = int(size)
        self.seed = whole_number("seed", seed, least=0)
        self.num_replicas, self.rank = resolve_rank(num_replicas, rank)
        self._assumed_alone = num_replicas is None and self.num_replicas == 1
        self.batch_size = device_batch_size(batch_size, global_batch_size, self.num_replicas)
        self.global_batch_size = self.batch_size * self.num_replicas
        self.block_steps = max(1, _BLOCK_INDICES // self.batch_size)
        self._steps_given = steps_per_epoch
        self.set_default_steps(self.size // self.global_batch_size)
        self.epochs: int | None = None
        self.epoch = 0
        self.step = 0
        """How many batches of the epoch have been handed out."""
        self._resume_at: int | None = None
        self._steered = False
        self.data_settings: dict[str, Any] = {}
        """What a loader knows about the dataset and the sampler does not; see `settings`."""

    @abstractmethod
    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        """The sample in each of some slots of some global batches.

        `steps` is a column of consecutive steps, and `slots` has a row for each of them, with
        values below `global_batch_size`. The answer for a slot must not depend on what else is
        asked. Neighbouring slots go to different ranks, so keep a stratum in one run of slots.
        """

    def settings(self) -> dict[str, Any]:
        """Strings and numbers that must be the same on every rank, and after a resume."""
        return {}

    def key(self, *purpose: int | str) -> int:
        """A key for the functions of `core.shuffle`, derived from the seed."""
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

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, since a DataLoader with workers calls iter() once more than it reads.
        start = self.start_pass()
        for self.step, batch in enumerate(self.batches(start), start + 1):  # noqa: B020
            yield batch.tolist()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or stay where `load_state_dict` left off within it."""
        self._steered = True
        if epoch != self.epoch or self._resume_at is None:
            self._enter(whole_number("epoch", epoch, least=0))
        else:
            self._resume_at = self.step

    @property
    def sampler(self) -> SimpleNamespace:
        """Where Lightning and Fabric call `set_epoch` on a plain DataLoader's batch sampler."""
        return SimpleNamespace(set_epoch=self._suggest_epoch)

    def _suggest_epoch(self, epoch: int) -> None:
        # Fabric counts from 0 after a resume, so an epoch that was set or loaded comes first.
        if not self._steered:
            self._enter(epoch)

    def seek(self, epoch: int, step: int) -> None:
        """Make the next pass begin at this step of this epoch."""
        self._steered = True
        if epoch != self.epoch or step == 0:
            self._enter(epoch)
        self.step = self._resume_at = step

    def start_pass(self) -> int:
        """Settle which epoch the next pass belongs to, and return its first step."""
        check_not_built_early(self._assumed_alone)
        if self._resume_at in (None, -1):
            self._enter(self.epoch + (self.step >= len(self)))
        self._resume_at = None
        return self.step

    def batches(self, start: int = 0) -> Iterator[Ints]:
        """This rank's batches of the current epoch, as arrays. The position does not move."""
        # A short first block makes the first batch immediate.
        epoch, most = self.epoch, max(1, _FIRST_BLOCK_INDICES // self.batch_size)
        while start < len(self):
            steps = np.arange(start, self.block_end(start, most))[:, None]
            yield from self.draw(epoch, steps, self.slots(epoch, steps, self.rank))
            start, most = start + len(steps), self.block_steps

    def block_end(self, step: int, most: int) -> int:
        """Where to stop drawing from `step`: after `most` steps, or at its block's end."""
        return min(step + most, (step // self.block_steps + 1) * self.block_steps, len(self))

    def slots(self, epoch: int, steps: Ints, rank: Ints | int) -> Ints:
        """The slots of each global batch that a rank gets, in the order that it gets them."""
        replicas, count = self.num_replicas, self.batch_size // self.bundle
        if self.shuffles_batches:
            places = shuffled_range(count, hashed(self.key("order", epoch), steps[..., 0]))
        else:
            places = np.arange(count) + np.zeros_like(steps)
        if replicas > 1:
            # Every W steps visit all W offsets. The jump between such cycles is irrational, so
            # that no periodic quota can keep meeting the same rank.
            cycle, turn = np.divmod(steps + epoch * len(self), replicas)
            jump = (cycle * GOLDEN_RATIO % 1 * replicas).astype(np.int64)
            places = places * replicas + (rank + turn + jump) % replicas
        if self.bundle > 1:
            runs = places[..., None] * self.bundle + np.arange(self.bundle)
            places = runs.reshape(*places.shape[:-1], -1)
        return places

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
        check_state(state, self.fingerprint(), self.num_replicas)
        self.epochs, self.epoch, self.step = state["epochs"], state["epoch"], state["step"]
        self._steered = True
        # -1: the epoch is over, and the next pass moves on unless set_epoch names it again.
        self._resume_at = self.step if self.step < len(self) else -1

    def _enter(self, epoch: int) -> None:
        self.epoch, self.step, self._resume_at = epoch, 0, 0

"""The base class, which joins a rule for drawing to a dealer and a cursor."""

import copy
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from torch.utils.data import Sampler

from lightning_sampling.engine.arrays import Floats, Ints, chunks
from lightning_sampling.engine.cursor import Cursor
from lightning_sampling.engine.dealing import Dealer, Shape
from lightning_sampling.engine.length import RunLength
from lightning_sampling.engine.packing import Budget
from lightning_sampling.engine.shuffle import derive_key
from lightning_sampling.engine.strata import Rows
from lightning_sampling.errors import SamplingError, listing, whole_number, within_limit
from lightning_sampling.feedback.learners import Learners
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.protocol import Feedback
from lightning_sampling.feedback.queue import Route
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.ranks import Ranks, from_rank_zero, refuse_accelerate
from lightning_sampling.samplers.agreement import check_as_ranks_arrive
from lightning_sampling.samplers.options import BatchOptions
from lightning_sampling.samplers.state import FORMAT, check_state, upgraded

# Enough indices to hide NumPy's cost a call, and few enough to stay in the cache.
_BLOCK_INDICES = 1 << 16
_FIRST_BLOCK_INDICES = 1 << 12
_GLOBAL_SEED = "PL_GLOBAL_SEED"


def global_seed() -> int:
    """That of Lightning's `seed_everything`, or 0."""
    return int(os.environ.get(_GLOBAL_SEED, 0))


class GlobalBatchSampler(Sampler[list[int]], ABC):
    """Yields this rank's `list[int]` for each step. A subclass only writes `draw`.

    A pass that runs to its end moves on to the next epoch, so `set_epoch` is optional.

    Args:
        size: the number of samples in the dataset.
        batch_size: samples a step on each device.
        global_batch_size: samples a step over all devices. Give exactly one of the two.
        steps_per_epoch: by default `size // global_batch_size`, and at least 1.
        seed: the only source of randomness. By default that of Lightning's `seed_everything`, or 0;
            and after a resume, the saved one.
        num_replicas, rank: by default those of `torch.distributed`, if it is running.
    """

    shared_options: type = BatchOptions
    bundle = 1
    """Slots are dealt in runs of this many, which stay together on one rank."""
    shuffles_batches = True
    feedback: Feedback | None = None
    """What its shares follow."""
    focus = 0.0
    """The part of each stratum's draws that follows its samples' losses."""
    route = Route()
    """How `report_losses` reaches the other ranks. A framework's adapter sets it."""

    is_checked_across_ranks = False

    lengths: Ints | None = None
    """Each sample's, if batches are made of similar ones."""
    budget: Budget | None = None
    """With `max_tokens`, what takes the place of a batch size."""

    _keywords: dict[str, Any]

    drop_last = False
    """With this, Lightning's attempt to rebuild a DataLoader around it ends up in `__new__`."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        if "drop_last" in options and any(isinstance(given, Sampler) for given in arguments):
            raise SamplingError(
                f"On several devices, Lightning rebuilds a plain DataLoader, which {cls.__name__} "
                "does not allow: it knows its rank already. Use SamplingLoader or "
                "SamplingDataModule; under Fabric, set use_distributed_sampler=False."
            )
        sampler = super().__new__(cls)
        sampler._keywords = {k: v for k, v in options.items() if isinstance(v, int | float | str)}
        return sampler

    def __init__(
        self,
        size: int,
        *,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        steps_per_epoch: int | None = None,
        seed: int | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
        **unknown: object,
    ) -> None:
        if unknown:
            own = [*inspect.signature(type(self)).parameters][1:-1]
            raise SamplingError(
                f"{type(self).__name__} has no option {listing(unknown)}. Its options are "
                f"{listing(dict.fromkeys([*own, *self.shared_options.__annotations__]), most=40)}."
            )
        if size < 1:
            raise SamplingError("The dataset is empty: there is nothing to sample.")
        within_limit("samples", size, "Split the data.")
        self.size, self.seed_is_given = int(size), seed is not None
        self._seed_may_differ = seed is None and _GLOBAL_SEED in os.environ
        seed = global_seed() if seed is None else seed
        self.seed, self._reshuffles = whole_number("seed", seed, least=0), True
        self._is_set_apart = False
        self._ranks = Ranks.resolve(num_replicas, rank)
        self.num_replicas, self.rank = self._ranks.num_replicas, self._ranks.rank
        self.batch_size = self._ranks.batch_size(batch_size, global_batch_size)
        self.global_batch_size = self.batch_size * self.num_replicas
        self.block_steps = max(1, _BLOCK_INDICES // self.batch_size)
        self._steps_given = steps_per_epoch
        self.set_default_steps(self.size // self.global_batch_size)
        self.length = RunLength()
        self._length_is_fixed = False
        self.cursor = Cursor(self._before_jump)
        self.data_settings: dict[str, Any] = {}
        """What a loader knows about the dataset and the sampler does not; see `settings`."""
        self.batch_orders: dict[int, Ints] = {}
        """By step, where `collate_fn` took each row of this rank's batch from, if it moved any."""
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

    def check_size(self, samples: int) -> None:
        if samples != self.size:
            raise SamplingError(
                f"The sampler covers {self.size:,} samples, but the dataset has {samples:,}. Build "
                "both from the same data. Weights and groups need a value for each sample; for a "
                "weight for each class, use RatioSampler(ratio={label: share, ...})."
            )

    def set_default_steps(self, steps: int) -> None:
        """Set the epoch's length, unless the user gave one."""
        given = self._steps_given
        self.steps_per_epoch = whole_number(
            "steps_per_epoch", max(1, steps) if given is None else given
        )
        draws = self.steps_per_epoch * self.global_batch_size
        within_limit("draws an epoch", draws, "Lower steps_per_epoch.")

    # The run

    @property
    def epochs(self) -> int | None:
        """The length of the run, which schedules span."""
        return self.length.epochs

    @epochs.setter
    def epochs(self, epochs: int | None) -> None:
        self.set_length(RunLength(epochs, len(self) if epochs == 1 else None))
        self._length_is_fixed = epochs is not None

    def prepare(self, length: RunLength, prefetch: int) -> None:
        """Learn from a loader how long the run is, and how many batches it draws ahead."""
        if length.epochs and not (self.epochs and (self.epoch or self.step)):
            self.set_length(length)

    def set_length(self, length: RunLength) -> None:
        """Unless the user has set `epochs`."""
        if not self._length_is_fixed and length != self.length:
            self.length = length
            self._forget_plans()

    def agree_on_seed(self, seed: int) -> None:
        """Take rank 0's seed, since `seed_everything` may have given each rank its own."""
        self._seed_may_differ = False
        if not self.seed_is_given and seed != self.seed:
            self.seed = seed
            self._forget_plans()

    def set_apart(self, name: str) -> None:
        """Among several loaders, one seed would pair the same samples of two sets for ever."""
        if not self._is_set_apart:
            self.seed, self._is_set_apart = self.key("loader", name), True
            self._forget_plans()

    def _forget_plans(self) -> None:
        """What was worked out for another seed or length of run no longer holds."""
        self._counted = None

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
        refuse_accelerate()
        return SimpleNamespace(set_epoch=self.cursor.suggest_epoch)

    def copy_at_epoch_start(self) -> Self:
        """One to look at, so that training does not notice."""
        self.wait_for_losses()  # A gather in progress cannot be copied.
        group = self.route.group  # Nor can a process group.
        sampler = copy.deepcopy(self, {id(group): group})
        sampler.agree_on_seed(sampler.seed)  # The other ranks may not be reading.
        sampler.is_checked_across_ranks = True
        sampler.cursor.seek(sampler.epoch, 0)
        return sampler

    def _before_jump(self, epoch: int, step: int) -> None:
        """For what has to stay in step with the cursor."""
        self.batch_orders.clear()

    # Batches

    def __len__(self) -> int:
        return self.steps_per_epoch

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, since a DataLoader with workers calls iter() once more than it reads.
        refuse_accelerate()
        for batch in self.cursor.hand_out(self.begin_pass()):
            yield batch.tolist()

    def begin_pass(self) -> Iterator[Ints]:
        """This rank's batches from the cursor to the epoch's end. Reading them moves nothing."""
        self._ranks.check_still_true()
        if self._seed_may_differ and self.num_replicas > 1:
            self.agree_on_seed(from_rank_zero(self.seed, self.num_replicas))
        if not self.is_checked_across_ranks:
            check_as_ranks_arrive(self.fingerprint, self.num_replicas)
            self.is_checked_across_ranks = True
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
        block_end = (step // self.block_steps + 1) * self.block_steps
        return min(step + most, block_end, self.shares_until(self.epoch, step))

    def shares_until(self, epoch: int, step: int) -> int:
        """The next step of the epoch at which any sample's chance may change, or its end."""
        return len(self)

    def epoch_shape(self) -> Shape:
        return Shape(len(self), self.global_batch_size, self.seed, self._reshuffles)

    def make_dealer(self) -> Dealer:
        return Dealer(self.epoch_shape(), self.num_replicas, self.bundle, self.shuffles_batches)

    @property
    def draws_a_step(self) -> float:
        """Over all ranks, and on average if it varies."""
        return self.global_batch_size

    def size_of_step(self, step: int) -> int:
        """The samples in this rank's batch."""
        return self.batch_size

    def batch_weight(self, step: int) -> float:
        """The size of this rank's batch over the usual size."""
        return 1

    def loss_weights(self, step: int, indices: Ints) -> Floats:
        """What to multiply the losses of this rank's batch by, before their mean is taken."""
        return np.full(len(indices), self.batch_weight(step), np.float32)

    def global_batches(self, start: int, stop: int) -> Any:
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
        """The chance that these samples had in a slot of a step of this epoch, before focus."""
        if self._counted is None or self._counted[0] != self.epoch:
            self._counted = self.epoch, self.sample_probabilities()
        return self._counted[1][indices]

    def importance_weights(self, step: int, indices: Ints) -> Floats:
        """Weights that make a mean over these draws an estimate of the mean over the dataset."""
        return 1 / (self.size * self.draw_probabilities(step, indices))

    # Feedback

    @property
    def learners(self) -> Learners:
        """False if it learns nothing."""
        return Learners()

    @property
    def adaptive_plan(self) -> AdaptivePlan | None:
        """The plan that goes block by block, if it has one."""
        return None

    @property
    def max_prefetch(self) -> int | None:
        """How many batches a loader may draw ahead of training without changing them."""
        plan = self.adaptive_plan
        return None if plan is None else plan.update_every * (1 if self.learners else 16)

    @property
    def non_finite_count(self) -> int:
        """How many NaN or infinite values were skipped."""
        self.wait_for_losses()
        return self.adaptive_plan.non_finite if self.adaptive_plan else 0

    def wanted_output(self, source: str) -> str | None:
        """The key of the values that it wants from "train" or "validation" steps, if any."""
        has_own = type(self).report_losses is not GlobalBatchSampler.report_losses
        if has_own and source == "train" and not self.learners:
            return Feedback.output
        return self.learners.output(source)

    def report_losses(self, values: Any) -> None:
        """Report on the oldest batch that has had no report. Every rank must call this.

        `values` has one value for each sample of this rank's batch, or is None for a skipped step.
        A sampler without feedback ignores them.
        """
        if plan := self.adaptive_plan:
            if plan.reported >= self.step:
                raise SamplingError("report_losses was called more often than batches were drawn.")
            plan.report(values, self.route, self.batch_orders.pop(plan.reported, None))

    def validation_labels(self, data: Any, name: str = "") -> Any:
        """What `report_validation` needs to know of a validation set, which may have a name."""
        return find_labels(data)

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

    def hyperparameters(self) -> dict[str, Any]:
        """For a logger: its settings, and those that are single values as they were given."""
        settings = self.fingerprint()
        found = {"name": settings.pop("sampler")} | settings | self._keywords
        skipped = "rank", "num_replicas", "batch_size"
        return {k: v for k, v in found.items() if k not in skipped and "checksum" not in str(v)}

    def state_dict(self) -> dict[str, Any]:
        """Tensors and primitives only, and the same on every rank."""
        return {
            "format": FORMAT,
            "fingerprint": self.fingerprint(),
            "reshuffles": self._reshuffles,
            "epochs": self.epochs,
            "run_steps": self.length.steps,
            "run_span": [self.length.batches, self.length.total, self.length.lead],
            "epoch": self.epoch,
            "step": self.step,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a saved position, with the saved run length and defaults."""
        state = upgraded(state)
        self.adopt_defaults(state["fingerprint"])
        check_state(state, self.fingerprint(), self.num_replicas)
        self._restore(state)

    def take_over(self, state: Mapping[str, Any], rows: Ints | None = None) -> None:
        """Carry on after the epoch of a sampler whose data or options were others.

        `rows` gives each sample's index in that sampler, or -1. By default, samples were appended.
        """
        self._restore({**state, "step": len(self)})

    def adopt_defaults(self, saved: Mapping[str, Any]) -> None:
        """Give the options that the user left open the values of a saved fingerprint."""
        self.agree_on_seed(saved["seed"])

    def _restore(self, state: Mapping[str, Any]) -> None:
        self.length = RunLength(state["epochs"], state["run_steps"], *state.get("run_span", ()))
        self._reshuffles = state["reshuffles"]
        self._forget_plans()
        self.cursor.restore(state["epoch"], state["step"])

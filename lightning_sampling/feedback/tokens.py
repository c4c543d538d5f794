"""The batch plan of a token budget. It goes by blocks, so it can follow feedback too.

How many draws a step takes depends on their lengths, so no formula finds a step. Instead, each
block takes as many of the run's next draws as fit, and the count of draws so far is saved.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.dealing import Dealer
from lightning_sampling.engine.packing import Budget, Ragged
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Stream
from lightning_sampling.errors import SamplingError
from lightning_sampling.feedback.learners import Learners
from lightning_sampling.feedback.packed_blocks import PackedBlock, PackedBlocks
from lightning_sampling.feedback.plan import AdaptivePlan, Stretches
from lightning_sampling.feedback.protocol import Losses
from lightning_sampling.feedback.queue import Route


class TokenPlan(AdaptivePlan):
    """Every rank packs a whole block, and takes its own batches."""

    blocks: PackedBlocks

    def __init__(
        self,
        learners: Learners,
        stretches: Stretches,
        stream: Stream,
        strata: Strata,
        dealer: Dealer,
        window: int,
        budget: Budget,
        rank: int,
        epoch: int,
    ) -> None:
        super().__init__(learners, stretches, stream, strata, dealer, window)
        self._ranks, self._rank, self._lengths = dealer.replicas, rank, budget.lengths
        self._usual: tuple[PackedBlock, tuple[float, float]] | None = None
        key = dealer.shape.key("blocks")
        self._new_blocks = partial(PackedBlocks, stream, strata, self._ranks, key, budget)
        self._start_afresh(epoch)

    def _start_afresh(self, epoch: int) -> None:
        self.blocks = self._new_blocks()
        self.blocks.start_epoch(epoch, again=False)
        self._passed_over = range(0 if self.learners else epoch)

    def jump(self, epoch: int, step: int) -> None:
        """Without feedback, an epoch that is named has the batches that a run would reach."""
        if not self.learners and epoch != (old := self.blocks.epoch):
            first = self._passed_over.start if self._passed_over else old + (self.blocks.next > 0)
            if epoch < old:
                self._start_afresh(epoch)
            else:
                self._passed_over = range(first, epoch)
        super().jump(epoch, step)

    def _catch_up(self) -> None:
        """No formula says how many draws the epochs that were passed over take, so pack them."""
        epochs, self._passed_over = self._passed_over, range(0)
        for epoch in epochs:
            self.blocks.start_epoch(epoch, again=False)
            super()._plan_through(self._dealer.shape.steps)
        if epochs:
            self.blocks.start_epoch(epochs.stop, again=False)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        raise SamplingError("With max_tokens, a batch has no fixed slots: use global_batches.")

    def steps(self, start: int, stop: int) -> Ragged:
        """Every rank's batch of some steps within one block."""
        number, first = divmod(start, self.update_every)
        batches: Ragged = self._block(number).batches
        return batches.between(first * self._ranks, (first + stop - start) * self._ranks)

    def own_batches(self, start: int) -> Iterator[Ints]:
        """This rank's, from a step to the epoch's end."""
        own = slice(self._rank, None, self._ranks)
        while start < (stop := self.end_of_block(start)):
            batches = self.steps(start, stop)
            samples, ends = batches.samples.astype(np.int64), batches.ends[own].tolist()
            for end, size in zip(ends, batches.sizes[own].tolist(), strict=True):
                yield samples[end - size : end]
            start = stop

    def usual_batch(self, step: int) -> tuple[float, float]:
        """The mean samples and tokens of a batch, in a step's block."""
        block = self._block(step // self.update_every)
        if self._usual is None or self._usual[0] is not block:
            totals = len(block.samples), int(self._lengths.take(block.samples).sum(dtype=np.int64))
            batches = int(np.count_nonzero(block.batches.sizes))
            self._usual = block, (totals[0] / batches, totals[1] / batches)
        return self._usual[1]

    def forget_before(self, step: int) -> None:
        for number in [at for at in self.blocks if at < step // self.update_every - 1]:
            del self.blocks[number]

    def state_dict(self) -> dict[str, Any]:
        self._catch_up()
        return super().state_dict() | {"devices": self._ranks, "steps": self._dealer.shape.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """On another number of devices, `reported` becomes the step that stands for the saved."""
        window, steps = self.update_every, self._dealer.shape.steps
        super().load_state_dict(state)
        self._passed_over = range(0)
        if state["devices"] == self._ranks:
            return
        number, first = divmod(state["step"], self.update_every)
        self.blocks.set_aside(number, first * state["devices"])
        if not self.learners:
            self.update_every = window
        step = same_part(state["step"], state["steps"], steps)
        self.reported = self._observed = step
        self.blocks.next, skipped = divmod(step, self.update_every)
        if skipped and step < steps:
            stretches = self._stretches(self.blocks.epoch, step, self.end_of_block(step))
            self.blocks.plan(stretches, skipped)

    def _plan_through(self, number: int) -> None:
        self._catch_up()
        if self.reported < self._dealer.shape.steps or self._observed < self.reported:
            super()._plan_through(number)

    def _put(self, values: Any, route: Route, order: Ints | None) -> None:
        sizes = self.steps(self.reported, self.reported + 1).sizes
        self._queue.put(values, route, order, sizes, self._rank)

    def _losses_of(self, block: Any, first: int, count: int) -> Losses:
        batches = block.batches.between(first * self._ranks, (first + count) * self._ranks)
        sizes, indices = batches.sizes.reshape(count, -1), batches.samples
        values, steps = self._queue.take_ragged(sizes), np.arange(count).repeat(sizes.sum(axis=1))
        return Losses(values.astype(np.float64), self._strata_of(indices), indices, steps)


def same_part(step: int, old_steps: int, new_steps: int) -> int:
    """The step that stands for one of an epoch of another length. A begun epoch stays begun."""
    return max(step * new_steps // old_steps, min(step, 1))

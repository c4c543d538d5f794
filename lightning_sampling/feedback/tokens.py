"""The batch plan of a token budget. It goes by blocks, so it can follow feedback too.

How many draws a step takes depends on their lengths, so no formula finds a step. Instead, each
block takes as many of the run's next draws as fit, and the count of draws so far is saved.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, count_codes, starts_of
from lightning_sampling.engine.dealing import Dealer
from lightning_sampling.engine.packing import Ragged, costs, packed
from lightning_sampling.engine.shuffle import derive_key, shuffled_range
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Demand, Stream
from lightning_sampling.errors import SamplingError
from lightning_sampling.feedback.blocks import Blocks
from lightning_sampling.feedback.plan import AdaptivePlan
from lightning_sampling.feedback.protocol import Feedback, Losses
from lightning_sampling.feedback.queue import Route


class Budget(NamedTuple):
    """At most `tokens` on a device, where a batch holds about `samples` of these `lengths`."""

    lengths: Ints
    tokens: int
    samples: float


class PackedBlock(NamedTuple):
    """A batch for each rank of each step, as in `Ragged`."""

    probabilities: Floats
    samples: Ints
    ends: Ints

    @property
    def batches(self) -> Ragged:
        return Ragged(self.samples, self.ends)


class NoFeedback(Feedback):
    source = "nowhere"

    def observe(self, losses: Losses) -> None:
        """There are none."""

    def weights(self) -> Floats:
        return np.zeros(0)


class PackedBlocks(Blocks):
    """Beside the counts of draws, it carries over each stratum's part of a draw that is owed, and
    spare batches that were packed for another number of devices."""

    block_type = PackedBlock

    def __init__(self, stream: Stream, strata: int, ranks: int, key: int, budget: Budget) -> None:
        self._ranks, self._budget = ranks, budget
        self._carried: list[Any] = [np.zeros(strata), *Ragged.empty()]
        self._carried_before = self._carried
        super().__init__(stream, strata, 0, key)

    def start_epoch(self, epoch: int, again: bool) -> None:
        self._carried = self._carried_before = self._carried_before if again else self._carried
        super().start_epoch(epoch, again)

    def plan(self, probabilities: Floats, steps: int, skipped: int = 0) -> None:
        """The first `skipped` steps are past, and stay empty."""
        owed, *rest = self._carried
        spare, wanted = Ragged(*rest), (steps - skipped) * self._ranks
        batches = Ragged.empty(skipped * self._ranks).then(spare.between(0, wanted))
        draws = np.zeros_like(self._used)
        if (count := wanted - len(spare.ends)) > 0:
            strata, samples, lengths = self._upcoming(probabilities, owed, count)
            fresh = packed(samples, lengths, self._budget.tokens, count)
            order = shuffled_range(count, derive_key(self._key, self.epoch, self.next))
            batches = batches.then(fresh.reordered(order))
            draws = count_codes(strata[: len(fresh.samples)], len(draws))
            owed = owed + len(fresh.samples) * probabilities - draws
        self._carried = [owed, *spare.between(wanted)]
        self._add(PackedBlock(probabilities, *batches), draws)

    def _upcoming(self, shares: Floats, owed: Floats, batches: int) -> tuple[Ints, Ints, Ints]:
        """More draws than fill so many batches, in an order of which every head has the shares."""
        total = 1.1 * batches * self._budget.samples + 8
        while True:
            counts = np.where(shares > 0, np.maximum(total * shares + owed + 0.5, 0), 0).astype(int)
            strata = np.arange(len(counts)).repeat(counts)
            nth = np.arange(len(strata)) - starts_of(counts).take(strata)
            if len(counts) > 1:
                due = (nth + 0.5 - owed.take(strata)) / shares.take(strata)
                order = due.argsort(kind="stable")
                strata, nth = strata[order], nth[order]
            if len(strata):
                take = self._stream.open(Demand(self.epoch, self._used, counts, self._key))
                lengths = self._budget.lengths.take(samples := take(strata, nth))
                if costs(lengths, self._budget.tokens).sum() > batches + 1:
                    return strata, samples, lengths
            total *= 1.6

    def set_aside(self, number: int, batch: int) -> None:
        """Make all that is planned from a batch of a block on the run's next batches."""
        unused = Ragged.empty()
        for at in sorted(at for at in self if at >= number):
            unused = unused.then(self[at].batches.between(batch if at == number else 0))
        owed, *spare = self._carried
        self._carried = [owed, *unused.then(Ragged(*spare))]
        self.start_epoch(self.epoch, again=False)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"carried": [self._carried, self._carried_before]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._carried, self._carried_before = state["carried"]


class TokenPlan(AdaptivePlan):
    """Every rank packs a whole block, and takes its own batches."""

    blocks: PackedBlocks

    def __init__(
        self,
        feedback: Feedback | None,
        shares_at: Callable[[int, int], Floats],
        stream: Stream,
        strata: Strata,
        dealer: Dealer,
        window: int,
        budget: Budget,
        rank: int,
    ) -> None:
        super().__init__(feedback or NoFeedback(), shares_at, stream, strata, dealer, window)
        self._ranks, self._rank, self._lengths = dealer.replicas, rank, budget.lengths
        self._usual: tuple[PackedBlock, tuple[float, float]] | None = None
        key = dealer.shape.key("blocks")
        self.blocks = PackedBlocks(stream, len(strata), self._ranks, key, budget)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        raise SamplingError("With max_tokens, a batch has no fixed slots: use global_batches.")

    def steps(self, start: int, stop: int) -> Ragged:
        """Every rank's batch of some steps within one block."""
        number, first = divmod(start, self.update_every)
        batches: Ragged = self._block(number).batches
        return batches.between(first * self._ranks, (first + stop - start) * self._ranks)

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
        return super().state_dict() | {"devices": self._ranks, "steps": self._dealer.shape.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """On another number of devices, `reported` becomes the step that stands for the saved."""
        window, steps = self.update_every, self._dealer.shape.steps
        super().load_state_dict(state)
        if state["devices"] == self._ranks:
            return
        number, first = divmod(state["step"], self.update_every)
        self.blocks.set_aside(number, first * state["devices"])
        if isinstance(self.feedback, NoFeedback):
            self.update_every = window
        step = max(state["step"] * steps // state["steps"], min(state["step"], 1))
        self.reported = self._observed = step
        self.blocks.next, skipped = divmod(step, self.update_every)
        if skipped and step < steps:
            length = min(self.update_every, steps - step + skipped)
            self.blocks.plan(self._shares_at(self.blocks.epoch, step), length, skipped)

    def _plan_through(self, number: int) -> None:
        if self.reported < self._dealer.shape.steps or self._observed < self.reported:
            super()._plan_through(number)

    def _put(self, values: Any, route: Route, order: Ints | None) -> None:
        sizes = self.steps(self.reported, self.reported + 1).sizes
        self._queue.put(values, route, order, sizes, self._rank)

    def _losses_of(self, block: Any, first: int, count: int) -> Losses:
        batches = block.batches.between(first * self._ranks, (first + count) * self._ranks)
        sizes, indices = batches.sizes.reshape(count, -1), batches.samples
        values, steps = self._queue.take_ragged(sizes), np.arange(count).repeat(sizes.sum(axis=1))
        return Losses(values.astype(np.float64), self._strata.codes.take(indices), indices, steps)

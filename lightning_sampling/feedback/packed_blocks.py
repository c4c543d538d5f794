"""Blocks of batches that fill a token budget."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, count_codes, starts_of
from lightning_sampling.engine.packing import Budget, Ragged, costs, packed
from lightning_sampling.engine.shuffle import derive_key, shuffled_range
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Stream
from lightning_sampling.feedback.blocks import Blocks, Drawn, Stretch, changes_in, corrections_in


class PackedBlock(NamedTuple):
    """A batch for each rank of each step, as in `Ragged`. The rest is as in `Block`."""

    probabilities: Floats
    samples: Ints
    ends: Ints
    changes: Sequence[Any] = ()
    corrections: Sequence[Any] = ()

    @property
    def batches(self) -> Ragged:
        return Ragged(self.samples, self.ends)


class Carry(NamedTuple):
    """Each stratum's part of a draw that is owed, and batches packed for other devices."""

    owed: Floats
    spare: Ragged


class PackedBlocks(Blocks):
    """Beside the counts of draws, a `Carry` goes from each block to the next."""

    block_type = PackedBlock

    def __init__(
        self, stream: Stream, strata: Strata, ranks: int, key: int, budget: Budget
    ) -> None:
        self._ranks, self._budget = ranks, budget
        self._carried = self._carried_before = Carry(np.zeros(len(strata)), Ragged.empty())
        super().__init__(stream, strata, 0, key)

    def start_epoch(self, epoch: int, again: bool) -> None:
        self._carried = self._carried_before = self._carried_before if again else self._carried
        super().start_epoch(epoch, again)

    def plan(self, stretches: Sequence[Stretch], skipped: int = 0) -> None:
        """The first `skipped` steps are past, and stay empty."""
        batches, parts = Ragged.empty(skipped * self._ranks), list[Drawn]()
        for stretch in stretches:
            more, fresh = self._pack(stretch.steps * self._ranks, stretch.probabilities)
            batches, parts = batches.then(more), parts + fresh
        extras = changes_in(stretches, skipped), corrections_in(parts)
        self._add(PackedBlock(stretches[0].probabilities, *batches, *extras))

    def _pack(self, wanted: int, shares: Floats) -> tuple[Ragged, list[Drawn]]:
        """The batches, and any draws that were made for them."""
        owed, spare = self._carried
        batches, parts = spare.between(0, wanted), []
        if (count := wanted - len(spare.ends)) > 0:
            upcoming, lengths = self._upcoming(shares, owed, count)
            fresh = packed(upcoming.samples, lengths, self._budget.tokens, count)
            order = shuffled_range(count, derive_key(self._key, self.epoch, self.next))
            batches = batches.then(fresh.reordered(order))
            parts = [upcoming.head(len(fresh.samples))]
            draws = count_codes(parts[0].strata, len(owed))
            owed, self._used = owed + len(fresh.samples) * shares - draws, self._used + draws
        self._carried = Carry(owed, spare.between(wanted))
        return batches, parts

    def _upcoming(self, shares: Floats, owed: Floats, batches: int) -> tuple[Drawn, Ints]:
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
                drawn = self._take(counts, strata, nth)
                lengths = self._budget.lengths.take(drawn.samples)
                if costs(lengths, self._budget.tokens).sum() > batches + 1:
                    return drawn, lengths
            total *= 1.6

    def set_aside(self, number: int, batch: int) -> None:
        """Make all that is planned from a batch of a block on the run's next batches."""
        unused = Ragged.empty()
        for at in sorted(at for at in self if at >= number):
            unused = unused.then(self[at].batches.between(batch if at == number else 0))
        self._carried = Carry(self._carried.owed, unused.then(self._carried.spare))
        self.start_epoch(self.epoch, again=False)

    def state_dict(self) -> dict[str, Any]:
        carried = [[owed, *spare] for owed, spare in (self._carried, self._carried_before)]
        return super().state_dict() | {"carried": carried}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        carried = (Carry(owed, Ragged(*spare)) for owed, *spare in state["carried"])
        self._carried, self._carried_before = carried

"""Global batches for shares that move: planned a block at a time, and kept until scored."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.rounds import fill_round
from lightning_sampling.engine.shuffle import derive_key, shuffled_range
from lightning_sampling.engine.streams import Demand, Stream
from lightning_sampling.errors import SamplingError

# Blocks are dropped as their losses arrive. This bounds them for a loop that reports none.
_MOST_KEPT = 32


Regroup = Callable[[Ints, Ints, int], Ints]
"""From a block's batches, each slot's stratum and a key, to other batches of the same draws."""


class Stretch(NamedTuple):
    """Some steps in a row, and the shares of their draws."""

    steps: int
    probabilities: Floats


class Block(NamedTuple):
    """If a stage begins within it, `changes` has that step of the block, and its probabilities."""

    probabilities: Floats
    batches: Ints
    changes: Sequence[Any] = ()


def changes_in(stretches: Sequence[Stretch], first: int = 0) -> list[Any]:
    starts = accumulate((stretch.steps for stretch in stretches), initial=first)
    return [[start, each.probabilities] for start, each in zip(starts, stretches, strict=False)][1:]


class Blocks(dict[int, Any]):
    """The epoch's planned blocks by number, and how often each stratum has been drawn."""

    block_type: Callable[..., Any] = Block

    def __init__(
        self, stream: Stream, strata: int, batch: int, key: int, regroup: Regroup | None = None
    ) -> None:
        self._stream, self._batch, self._key, self._regroup = stream, batch, key, regroup
        self._used: Ints = np.zeros(strata, np.int64)
        self.start_epoch(0, again=False)

    def __missing__(self, number: int) -> Block:
        raise SamplingError(
            f"Losses arrived more than {_MOST_KEPT} blocks after their batch was drawn. "
            "Report after every batch, or raise update_every."
        )

    def start_epoch(self, epoch: int, again: bool) -> None:
        """An epoch that starts `again` takes back its draws, so a peek at a batch costs nothing."""
        self._used_before: Ints = self._used_before if again else self._used
        self._used = self._used_before
        self.epoch, self.next = epoch, 0
        self._order = shuffled_range(len(self._used), derive_key(self._key, "order", epoch))
        self.clear()

    def plan(self, stretches: Sequence[Stretch]) -> None:
        batches = np.concatenate([self._draw(*stretch) for stretch in stretches])
        self._add(Block(stretches[0].probabilities, batches, changes_in(stretches)))

    def _draw(self, steps: int, probabilities: Floats) -> Ints:
        counts = self._round_at_random(probabilities.take(self._order), steps * self._batch)
        run, nth = fill_round(counts, steps)
        draws = np.empty_like(self._used)
        draws[self._order] = counts
        take = self._stream.open(Demand(self.epoch, self._used, draws, self._key))
        batches = take(strata := self._order.take(run), nth)
        self._used = self._used + draws
        if self._regroup is None:
            return batches
        return self._regroup(batches, strata, derive_key(self._key, self.epoch, self.next))

    def _add(self, block: Any) -> None:
        self[self.next] = block
        self.next += 1
        self.pop(self.next - _MOST_KEPT - 1, None)

    def forget_before(self, number: int) -> None:
        self.pop(number - 1, None)

    def _round_at_random(self, probabilities: Floats, draws: int) -> Ints:
        """Systematic rounding: each count is its expectation, up or down, and right on average."""
        offset = (derive_key(self._key, self.epoch, self.next) + 0.5) / 2**32
        totals = probabilities.cumsum()
        ends: Ints = (totals * (draws / totals[-1]) + offset).astype(np.int64)
        ends[-1] = draws
        ends[1:] -= ends[:-1]
        return ends

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "next": self.next,
            "used": self._used,
            "used_before": self._used_before,
            "planned": {at: [*block[:-1], [*block.changes]] for at, block in self.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.start_epoch(state["epoch"], again=False)
        self.next, self._used, self._used_before = (
            state["next"],
            state["used"],
            state["used_before"],
        )
        self.update(
            {number: type(self).block_type(*block) for number, block in state["planned"].items()}
        )

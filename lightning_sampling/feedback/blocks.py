"""Global batches for shares that move: planned a block at a time, and kept until scored."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, occurrences
from lightning_sampling.engine.focus import Corrections, Focused, scattered
from lightning_sampling.engine.rounds import fill_round
from lightning_sampling.engine.shuffle import derive_key, shuffled_range
from lightning_sampling.engine.strata import OverlappingStrata, Strata
from lightning_sampling.engine.streams import Demand, Stream
from lightning_sampling.errors import SamplingError

# Blocks are dropped as their losses arrive. This bounds them for a loop that reports none.
_MOST_KEPT = 32


Regroup = Callable[[Ints, Ints, int], Ints]
"""From a block's batches, each slot's stratum and a key, to other batches of the same draws."""


class Stretch(NamedTuple):
    """Some steps in a row, and the shares of their draws; or even each slot's stratum."""

    steps: int
    probabilities: Floats
    strata: Ints | None = None


class Block(NamedTuple):
    """If a stage begins within it, `changes` has that step of the block, and its probabilities.

    `corrections` are those of focus. `strata` has each slot's, where the sample does not tell.
    """

    probabilities: Floats
    batches: Ints
    changes: Sequence[Any] = ()
    corrections: Sequence[Any] = ()
    strata: Ints | None = None


class Drawn(NamedTuple):
    """Samples, with the stratum that each was drawn for and the weights that undo any focus."""

    samples: Ints
    strata: Ints
    corrections: Floats | None

    def head(self, count: int) -> "Drawn":
        weights = None if self.corrections is None else self.corrections[:count]
        return Drawn(self.samples[:count], self.strata[:count], weights)


def corrections_in(parts: Sequence[Drawn]) -> Sequence[Any]:
    found = [(part.samples, part.corrections) for part in parts if part.corrections is not None]
    return Corrections.of(found) if found else ()


def changes_in(stretches: Sequence[Stretch], first: int = 0) -> list[Any]:
    starts = accumulate((stretch.steps for stretch in stretches), initial=first)
    return [[start, each.probabilities] for start, each in zip(starts, stretches, strict=False)][1:]


class Blocks(dict[int, Any]):
    """The epoch's planned blocks by number, and how often each stratum has been drawn."""

    block_type: Callable[..., Any] = Block

    def __init__(
        self, stream: Stream, strata: Strata, batch: int, key: int, regroup: Regroup | None = None
    ) -> None:
        self._stream, self._batch, self._key, self._regroup = stream, batch, key, regroup
        self._used: Ints = np.zeros(len(strata), np.int64)
        if regroup is None and isinstance(stream, Focused):
            self._regroup = scattered
        self._keeps_strata = isinstance(strata, OverlappingStrata)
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
        parts = [self._draw(stretch) for stretch in stretches]
        batches = np.concatenate([self._batches_of(part) for part in parts])
        strata = np.concatenate([part.strata for part in parts]) if self._keeps_strata else None
        extras = changes_in(stretches), corrections_in(parts), strata
        self._add(Block(stretches[0].probabilities, batches, *extras))

    def _draw(self, stretch: Stretch) -> Drawn:
        if (strata := stretch.strata) is None:
            wanted = stretch.probabilities.take(self._order), stretch.steps * self._batch
            run, nth = fill_round(counts := self._round_at_random(*wanted), stretch.steps)
            strata, draws = self._order.take(run), np.empty_like(self._used)
            draws[self._order] = counts
        else:
            nth = occurrences(strata, draws := np.bincount(strata.ravel(), None, len(self._used)))
        drawn, self._used = self._take(draws, strata, nth), self._used + draws
        return drawn

    def _take(self, draws: Ints, strata: Ints, nth: Ints) -> Drawn:
        """Some of the next `draws` of each stratum."""
        if isinstance(self._stream, Focused):
            samples, corrections = self._stream.take(self._used, strata, nth)
            return Drawn(samples, strata, corrections)
        take = self._stream.open(Demand(self.epoch, self._used, draws, self._key))
        return Drawn(take(strata, nth), strata, None)

    def _batches_of(self, drawn: Drawn) -> Ints:
        if (regroup := self._regroup) is None:
            return drawn.samples
        return regroup(drawn.samples, drawn.strata, derive_key(self._key, self.epoch, self.next))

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
            "planned": dict(self),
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

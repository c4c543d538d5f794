"""Global batches for shares that move: planned a block at a time, and kept until scored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.rounds import fill_round
from lightning_sampling.engine.shuffle import derive_key, hashed, shuffled_range
from lightning_sampling.engine.strata import Strata
from lightning_sampling.errors import SamplingError

# Blocks are dropped as their losses arrive. This bounds them for a loop that reports none.
_MOST_KEPT = 32


class Block(NamedTuple):
    probabilities: Floats
    batches: Ints


class Blocks(dict[int, Block]):
    """The epoch's planned blocks by number, and how often each stratum has been drawn."""

    def __init__(self, strata: Strata, batch: int, key: int) -> None:
        self._strata, self._batch, self._key = strata, batch, key
        self._used: Ints = np.zeros(len(strata), np.int64)
        self._keys = hashed(key, np.arange(len(strata)))
        self.start_epoch(0, again=False)

    def __missing__(self, number: int) -> Block:
        raise SamplingError(
            f"Losses arrived more than {_MOST_KEPT} blocks after their batch was drawn. "
            "Report after every batch, or raise update_every."
        )

    def start_epoch(self, epoch: int, again: bool) -> None:
        """An epoch that starts `again` takes back its draws, so a peek at a batch costs nothing."""
        self._used_before: Ints = self._used_before if again else self._used
        self._used = self._used_before.copy()
        self._epoch, self.next = epoch, 0
        self._order = shuffled_range(len(self._strata), derive_key(self._key, "order", epoch))
        self.clear()

    def plan(self, probabilities: Floats, steps: int) -> None:
        counts = self._round_at_random(probabilities.take(self._order), steps * self._batch)
        run, nth = fill_round(counts, steps)
        stratum = self._order.take(run)
        batches = self._strata.in_turn(stratum, self._used.take(stratum) + nth, self._keys)
        self._used[self._order] += counts
        self[self.next] = Block(probabilities, batches)
        self.next += 1
        self.pop(self.next - _MOST_KEPT - 1, None)

    def forget_before(self, number: int) -> None:
        self.pop(number - 1, None)

    def _round_at_random(self, probabilities: Floats, draws: int) -> Ints:
        """Systematic rounding: each count is its expectation, up or down, and right on average."""
        offset = (derive_key(self._key, self._epoch, self.next) + 0.5) / 2**32
        totals = probabilities.cumsum()
        ends: Ints = (totals * (draws / totals[-1]) + offset).astype(np.int64)
        ends[-1] = draws
        ends[1:] -= ends[:-1]
        return ends

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self._epoch,
            "next": self.next,
            "used": torch.tensor(self._used),
            "used_before": torch.tensor(self._used_before),
            "planned": {number: list(map(torch.tensor, block)) for number, block in self.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.start_epoch(state["epoch"], again=False)
        self.next = state["next"]
        self._used = state["used"].numpy(force=True).copy()
        self._used_before = state["used_before"].numpy(force=True)
        for number, tensors in state["planned"].items():
            self[number] = Block(*(tensor.numpy(force=True) for tensor in tensors))

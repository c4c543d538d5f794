"""Which slots of a global batch each rank gets."""

from dataclasses import dataclass

import numpy as np

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.shuffle import GOLDEN_RATIO, derive_key, hashed, shuffled_range


@dataclass(frozen=True)
class Shape:
    """An epoch is `steps` global batches of `batch` slots. Its shuffles derive from `seed`."""

    steps: int
    batch: int
    seed: int
    reshuffles: bool = True
    """Whether a stratum gets a new order from lap to lap."""

    def key(self, *purpose: int | str) -> int:
        return derive_key(self.seed, *purpose)


@dataclass(frozen=True)
class Dealer:
    """Deals like cards: a rank takes every W-th run of `bundle` slots, from a rotating offset."""

    shape: Shape
    replicas: int
    bundle: int = 1
    shuffle: bool = True

    def slots(self, epoch: int, steps: Ints, rank: Ints | int) -> Ints:
        """A rank's slots in each of a column of steps, in the order that it gets them."""
        replicas, count = self.replicas, self.shape.batch // self.replicas // self.bundle
        if self.shuffle:
            places = shuffled_range(count, hashed(self.shape.key("order", epoch), steps[..., 0]))
        else:
            places = np.arange(count) + np.zeros_like(steps)
        if replicas > 1:
            # Every W steps visit all W offsets. The jump between such cycles is irrational, so
            # that no periodic quota can keep meeting the same rank.
            cycle, turn = np.divmod(steps + epoch * self.shape.steps, replicas)
            jump = (cycle * GOLDEN_RATIO % 1 * replicas).astype(np.int64)
            places = places * replicas + (rank + turn + jump) % replicas
        if self.bundle > 1:
            runs = places[..., None] * self.bundle + np.arange(self.bundle)
            places = runs.reshape(*places.shape[:-1], -1)
        return places

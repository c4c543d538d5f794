"""A stream in which a stratum's values, such as patients, take turns, and then their samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, count_codes
from lightning_sampling.engine.shuffle import derive_key, hashed, permute, uniform
from lightning_sampling.engine.strata import Rows, Strata
from lightning_sampling.engine.streams import Demand, Take


@dataclass(frozen=True)
class Tree:
    """Each of `levels` lists the children of the nodes of the one before; the last, samples.

    A value that occurs under two parents is two nodes. `weights` has each level's children's, and
    is None where they are equal.
    """

    levels: Sequence[Strata]
    weights: Sequence[Floats | None]

    @classmethod
    def of(cls, strata: Strata, columns: Sequence[Ints], power: float) -> Self:
        """Below `strata`, a level for each column of codes. A value weighs its size to `power`."""
        node, count, levels, weights = strata.codes, len(strata), [], []
        for codes in columns:
            width = int(codes.max()) + 1
            pairs, node, sizes = np.unique(
                node.astype(np.int64) * width + codes, return_inverse=True, return_counts=True
            )
            levels.append(Strata(count_codes(pairs // width, count)))
            weights.append((sizes / sizes.max()) ** power if power else None)
            count = len(pairs)
        return cls([*levels, Strata.from_codes(node, count)], [*weights, None])

    @cached_property
    def leaves(self) -> tuple[Ints, Floats]:
        """For each node of the last level, its stratum and the part of that stratum's draws."""
        stratum: Ints = np.arange(len(self.levels[0]))
        part: Floats = np.ones(len(stratum))
        for level, weights in zip(self.levels[:-1], self.weights, strict=False):
            parent = level.codes
            own = np.ones(len(parent)) if weights is None else weights
            part = (part / np.maximum(count_codes(parent, len(level), own), 1e-300))[parent] * own
            stratum = stratum[parent]
        return stratum, part


@dataclass(frozen=True)
class Levels:
    """A node's nth draw of the run names a child, and which of that child's draws it is.

    So turns are even at every level and at every moment, and nothing has to be counted.
    """

    tree: Tree
    key: int

    def open(self, demand: Demand) -> Take:
        return partial(self._take, demand.used)

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        stratum, part = self.tree.leaves
        return self.tree.levels[-1].spread(shares[stratum] * part, samples)

    @cached_property
    def _totals(self) -> list[Floats | None]:
        return [None if own is None else np.append(0, own.cumsum()) for own in self.tree.weights]

    def leaf(self, used: Ints, node: Ints, nth: Ints) -> tuple[Ints, Ints]:
        """The node above each draw's sample, and which of that node's draws of the run it is."""
        nth = used.take(node) + nth
        node = np.broadcast_to(node, nth.shape)
        for depth, (level, totals) in enumerate(
            zip(self.tree.levels[:-1], self._totals, strict=False)
        ):
            key = derive_key(self.key, depth)
            if totals is None:
                node, nth = _in_turn(level, node, nth, key)
            else:
                first = level.starts[node]
                node, nth = _by_weight(first, first + level.sizes.take(node), nth, totals, key)
        return node, nth

    def sample(self, leaf: Ints, nth: Ints) -> Ints:
        *above, last = self.tree.levels
        return _in_turn(last, leaf, nth, derive_key(self.key, len(above)))[0]

    def _take(self, used: Ints, node: Ints, nth: Ints) -> Ints:
        return self.sample(*self.leaf(used, node, nth))


def _in_turn(level: Strata, node: Ints, nth: Ints, key: int) -> tuple[Ints, Ints]:
    lap, place = np.divmod(nth, size := level.sizes.take(node))
    return level.member(node, permute(place, size, hashed(hashed(key, node), lap))), lap


def _by_weight(low: Ints, high: Ints, nth: Ints, totals: Floats, key: int) -> tuple[Ints, Ints]:
    """Halve the children from `low` to `high` until one is left. The left half gets a draw
    whenever its running share passes a whole number, so counts stay near their targets."""
    while (is_open := high - low > 1).any():
        middle = (low + high) // 2
        before = totals.take(low)
        share = (totals.take(middle) - before) / (totals.take(high) - before)
        offset = uniform(key, middle)
        left = (nth * share + offset).astype(np.int64)
        goes_left = is_open & (((nth + 1) * share + offset).astype(np.int64) > left)
        low, high = np.where(goes_left, low, middle), np.where(goes_left, middle, high)
        nth = np.where(goes_left, left, nth - left)
    return low, nth

"""A stream in which part of each stratum's draws goes to the samples with high scores."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, chunks, stable_order
from lightning_sampling.engine.levels import Levels
from lightning_sampling.engine.shuffle import derive_key, hashed, uniform
from lightning_sampling.engine.strata import Rows
from lightning_sampling.engine.streams import Demand, Take

POOL = 16
"""A draw chooses among so many samples, so none can come more than so many times as often."""
IN_FULL, AS_ASKED = 0, 1
"""The columns of `Corrections.values`."""
_LAPS_TO_FULL_CORRECTION = 32
_DRAWS_IN_CACHE = 4096


class Corrections(NamedTuple):
    """For each of some sorted samples, a row of two loss weights: one that undoes focus in full,
    and one that undoes as much as was asked for."""

    samples: Ints
    values: Floats

    @classmethod
    def of(cls, drawn: list[tuple[Ints, Floats]]) -> "Corrections":
        """Copies get their mean, so it does not matter where in the block each ends up."""
        samples, values = zip(*drawn, strict=True)
        order = stable_order(flat := np.concatenate(samples, axis=None))
        is_first = np.diff(flat := flat.take(order), prepend=-1) != 0
        owner = is_first.cumsum() - 1
        sums = [np.bincount(owner, column) for column in np.concatenate(values).take(order, 0).T]
        return cls(flat[is_first], (sums / np.bincount(owner)).T.astype(np.float32))

    def at(self, indices: Ints) -> Floats:
        """1 for any other sample."""
        places = self.samples.searchsorted(indices).clip(max=len(self.samples) - 1)
        return np.where((self.samples.take(places) == indices)[:, None], self.values[places], 1)


@dataclass(frozen=True)
class Focused:
    """Below `levels`, a `part` of the draws picks from a pool of members, in proportion to their
    `scores`, which are from 1 to 255. The rest take turns.

    Nothing is summed over a stratum, so neither a draw nor a new score costs more in a large one.
    """

    levels: Levels
    part: float
    scores: Ints
    correction: float | None
    """The power of its weights. By default it rises to 1 over a stratum's first laps: until its
    samples are known well, the bias towards hard ones speeds learning up."""

    def open(self, demand: Demand) -> Take:
        return lambda stratum, nth: self.take(demand.used, stratum, nth)[0]

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        """Before focus."""
        return self.levels.probability(shares, samples)

    def take(self, used: Ints, stratum: Ints, nth: Ints) -> tuple[Ints, Floats]:
        """The samples, and a row of weights for each, as in `Corrections`."""
        leaf, nth = (each.ravel() for each in self.levels.leaf(used, stratum, nth))
        parts = [self._pick(leaf[at], nth[at]) for at in chunks(len(nth), _DRAWS_IN_CACHE)]
        samples, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
        return samples.reshape(stratum.shape), weights

    def _pick(self, leaf: Ints, nth: Ints) -> tuple[Ints, Floats]:
        key, leaves = derive_key(self.levels.key, "focus"), self.levels.tree.levels[-1]
        # Each leaf has a phase of its own, or all would begin with the same kind of draw.
        phase = uniform(key, leaf)
        earlier = (nth * self.part + phase).astype(np.int64)
        is_hard = ((nth + 1) * self.part + phase).astype(np.int64) > earlier
        noise = hashed(hashed(key, leaf), nth)
        pool = leaves.member(leaf, _places(noise, sizes := leaves.sizes.take(leaf)))
        turns = np.flatnonzero(~is_hard)
        if turns.size:
            pool[0, turns] = self.levels.sample(leaf[turns], (nth - earlier)[turns])
        scores = self.scores.take(pool)
        sums = scores.astype(np.uint16)
        for earlier_row, row in pairwise(sums):  # Much faster than cumsum along this axis.
            row += earlier_row
        point = (uniform(key, noise) * sums[-1] * is_hard).astype(np.uint16)
        chosen = (sums <= point).sum(axis=0, dtype=np.uint8).astype(np.intp)
        at = chosen * len(nth) + np.arange(len(nth))
        # A turn's pool is as random as the others, which makes these weights unbiased.
        boost = 1 - self.part + self.part * POOL * scores.take(at) / sums[-1]
        power = (
            np.minimum(nth / sizes / _LAPS_TO_FULL_CORRECTION, 1)
            if self.correction is None
            else self.correction
        )
        return pool.take(at), np.stack([1 / boost, boost**-power], axis=1)


def scattered(batches: Ints, strata: Ints, key: int) -> Ints:
    """Shuffle each run of one stratum in a batch. Focused draws and turns alternate in it, so
    dealing could give one rank all of a kind."""
    runs = (np.diff(strata, prepend=-1) != 0).cumsum(axis=1)
    noise = hashed(key, np.arange(batches.size)).reshape(batches.shape)
    return np.take_along_axis(batches, (runs << 32 | noise).argsort(), axis=1)


def _places(noise: Ints, sizes: Ints) -> Ints:
    """A row of random places below `sizes` for each member of the pool."""
    words = hashed(noise, np.arange(POOL)[:, None])
    places: Ints = words * sizes >> 32
    return places

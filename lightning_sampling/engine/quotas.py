"""How many draws each stratum has had after any number of steps."""

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints
from lightning_sampling.engine.shuffle import shuffled_range
from lightning_sampling.errors import SamplingError

# Shares are floats: 3/8 of a batch of 8 must count as 3 however it was computed.
_TOLERANCE = 1e-10


def normalised(weights: Array, count: int, owner: str) -> Floats:
    shares = np.asarray(weights, np.float64)
    total = shares.sum()
    if shares.shape != (count,) or shares.min() < 0 or not 0 < total < np.inf:
        raise SamplingError(
            f"{owner} needs {count} finite shares, none negative and at least one above 0, but "
            f"got {shares}."
        )
    chances: Floats = shares / total
    return chances


def split_whole(weights: Array, batch: int) -> tuple[Ints, Floats]:
    """Each stratum's share of a batch, as a whole number and a fraction."""
    target = weights * (batch / weights.sum())
    whole = np.floor(target + _TOLERANCE)
    fraction = target - whole
    return whole.astype(np.int64), np.where(fraction < _TOLERANCE, 0.0, fraction)


class Quotas:
    """Cumulative counts that never fall, and that add up to one batch a step.

    A stratum gets the whole part of its share in every batch. The spare slots go down a binary
    tree, whose nodes round to the nearest count, so a running count is off by at most half a
    sample for each level. `carry` holds the nodes' unspent fractions from earlier shares.

    >>> Quotas(np.array([0.6, 0.3, 0.1]), batch=16, key=0).after(5).tolist()
    [48, 24, 8]
    """

    def __init__(
        self, weights: Array, batch: int, key: int, carry: list[Floats] | None = None
    ) -> None:
        self.batch = batch
        self._whole, fraction = split_whole(weights, batch)
        self._spare = batch - int(self._whole.sum())
        self._leaves = shuffled_range(len(weights), key)
        level = np.zeros(1 << (len(weights) - 1).bit_length())
        level[self._leaves] = fraction
        self._left_shares: list[Floats] = []
        while len(level) > 1:
            left, right = level.reshape(2, -1)
            level = left + right
            self._left_shares.insert(0, left / np.where(level > 0, level, 1))
        self._carry = carry or [np.full(len(shares), 0.5) for shares in self._left_shares]

    def after(self, steps: Ints | int) -> Ints:
        """Counts after each number of steps, with strata along a new last axis."""
        taken = np.asarray(steps, np.int64)[..., None]
        spare, _ = self._descend(taken)
        counts: Ints = taken * self._whole + spare.take(self._leaves, axis=-1).astype(np.int64)
        return counts

    def carry_after(self, steps: int) -> list[Floats]:
        return [exact % 1 for exact in self._descend(np.array([steps]))[1]]

    def _descend(self, steps: Ints) -> tuple[Floats, list[Floats]]:
        counts = steps * float(self._spare)
        unrounded = []
        for shares, carry in zip(self._left_shares, self._carry, strict=True):
            unrounded.append(counts * shares + carry)
            left = np.minimum(np.floor(unrounded[-1]), counts)
            counts = np.concatenate([left, counts - left], axis=-1)
        return counts, unrounded

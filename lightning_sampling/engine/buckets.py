"""Regroup a window's draws, so that a batch holds samples of similar lengths."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, stable_order, starts_of
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.plans import BatchPlan
from lightning_sampling.engine.shuffle import hashed, shuffled_range

_DRAWS_IN_CACHE = 1 << 16


def even_window(steps: int, most: int) -> int:
    """The length of windows of at most `most` steps that leave no short one at the epoch's end."""
    return -(-steps // -(-steps // most))


def regrouped(lengths: Ints, batches: Ints, strata: Ints, key: int) -> Ints:
    """Every slot keeps its stratum. The steps are put in a random order, in which they take each
    stratum's draws from the shortest to the longest."""
    (steps, width), drawn = batches.shape, batches.ravel()
    stratum = np.broadcast_to(strata, batches.shape).astype(np.min_scalar_type(strata.max()))
    # By a hash of the sample first, which breaks ties and puts its copies side by side.
    by_sample = stable_order(hashed(key, drawn))
    owner, drawn = stratum.take(by_sample), drawn.take(by_sample)
    length = lengths.take(drawn)
    by_length = stable_order(owner.astype(np.int64) * (int(length.max()) + 1) + length)
    owner, drawn = owner.take(by_length), drawn.take(by_length)
    in_turn = shuffled_range(steps, key).argsort()
    slots = in_turn[:, None] * width + np.arange(width)
    result = np.empty_like(drawn)
    result[slots.take(stable_order(stratum[in_turn].ravel()))] = _spread(drawn, owner, steps)
    return result.reshape(batches.shape)


def _spread(drawn: Ints, owner: Ints, steps: int) -> Ints:
    """Move the copies of a sample one step's draws apart, around their place in its stratum."""
    is_first = np.append(True, (drawn[1:] != drawn[:-1]) | (owner[1:] != owner[:-1]))
    if len(firsts := np.flatnonzero(is_first)) == len(drawn):
        return drawn
    counts, copies = np.bincount(owner), np.diff(firsts, append=len(drawn))
    low, size = starts_of(counts)[owner[firsts]], counts[owner[firsts]]
    gap = np.maximum(size / np.maximum(copies, steps), 1)
    span = (copies - 1) * gap
    start = np.clip(firsts + (copies - 1 - span) / 2, low, low + size - 1 - span)
    nth = np.arange(len(drawn)) - firsts.repeat(copies)
    spread: Ints = drawn[np.argsort(start.repeat(copies) + nth * gap.repeat(copies), kind="stable")]
    return spread


@dataclass
class BucketedPlan:
    """The draws of `plan`, regrouped in windows of `window` steps.

    `until` gives the step before which a block of `plan` must end.
    """

    plan: BatchPlan
    shape: Shape
    lengths: Ints
    window: int
    until: Callable[[int, int], int]

    def __post_init__(self) -> None:
        self.stream = self.plan.stream
        self._latest: tuple[tuple[int, int], Ints] | None = None

    def shares(self, epoch: int, step: int) -> Floats:
        return self.plan.shares(epoch, step)

    def strata(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        return self.plan.strata(epoch, steps, slots)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        numbers, rows = np.divmod(steps, self.window)
        places, parts = rows * self.shape.batch + slots, []
        for number in range(numbers[0, 0], numbers[-1, 0] + 1):
            parts.append(self._window(epoch, number).take(places[numbers[:, 0] == number]))
        return np.concatenate(parts)

    def _window(self, epoch: int, number: int) -> Ints:
        if self._latest is None or self._latest[0] != (epoch, number):
            start, stop = number * self.window, min((number + 1) * self.window, self.shape.steps)
            drawn, strata = [], []
            while start < stop:
                end = min(
                    stop, self.until(epoch, start), start + 1 + _DRAWS_IN_CACHE // self.shape.batch
                )
                steps, start = np.arange(start, end)[:, None], end
                slots = np.arange(self.shape.batch) + 0 * steps
                drawn.append(self.plan.draw(epoch, steps, slots))
                strata.append(self.plan.strata(epoch, steps, slots) + 0 * slots)
            key = self.shape.key("buckets", epoch, number)
            batches = regrouped(self.lengths, np.concatenate(drawn), np.concatenate(strata), key)
            self._latest = (epoch, number), batches
        return self._latest[1]

"""Which stratum fills each slot of each global batch.

Quotas cost time in proportion to the strata, so they are settled once a *round* of steps. The
round's draws are listed stratum by stratum, and a round of m steps gives each step every m-th
draw. Every batch is then grouped by stratum, holds its part of each to within one sample, and any
slot can be looked up without computing the others.
"""

import numpy as np

from lightning_sampling.engine.arrays import Array, GuidedSearch, Ints, starts_of
from lightning_sampling.engine.quotas import Quotas
from lightning_sampling.engine.shuffle import GOLDEN_RATIO, hashed, shuffled_range


def round_length(strata: int, batch: int) -> int:
    """Long enough to be cheap and to let any classes meet; short enough to stay on target."""
    mixing = min(2 * strata // batch, strata // 2)
    return max(1, mixing, min(strata // 16, 256))


def step_offsets(length: int) -> Ints:
    """The order in which a round's steps take its draws; it spreads every stratum over time."""
    return (np.arange(length) * GOLDEN_RATIO % 1).argsort().argsort()


def fill_slots(
    counts: Ints, length: int, rounds: Ints, steps: Ints, slots: Ints
) -> tuple[Ints, Ints]:
    """Find slots in rounds of one length, whose draws are listed in the rows of `counts`.

    `rounds` and `steps` are columns that give each row of `slots` its round and its step in that
    round. Returns each slot's position in the flattened `counts`, and which of those draws it is.
    """
    ends = counts.cumsum()
    points = slots * length + (rounds * (ends[-1] // len(counts)) + step_offsets(length)[steps])
    run = GuidedSearch(ends - 1, cells=points.size)(points)
    nth = (points - (ends - counts.ravel()).take(run)).astype(np.uint32)
    return run, _in_time_order(nth, counts, run, steps, length)


def fill_round(counts: Ints, length: int) -> tuple[Ints, Ints]:
    """`fill_slots` for every slot of one round, which needs no search."""
    offsets = step_offsets(length)
    run = np.arange(len(counts)).repeat(counts).reshape(-1, length).T[offsets]
    points = np.arange(0, run.size, length) + offsets[:, None]
    nth = (points - starts_of(counts).take(run)).astype(np.uint32)
    return run, _in_time_order(nth, counts, run, np.arange(length)[:, None], length)


def _in_time_order(nth: Ints, counts: Ints, run: Ints, steps: Ints, length: int) -> Ints:
    """Renumber, so that one batch holds consecutive draws and repeats a sample only if it must."""
    if length == 1 or counts.max() < length:
        return nth
    each = (counts.ravel() // length).astype(np.uint32).take(run)
    lap = nth // length
    shift: Array = (lap < each) * (steps.astype(np.uint32) * each + lap - nth)
    return nth + shift


class Mixture:
    """One epoch of batches under fixed quotas, which begins `first_step` steps into them."""

    def __init__(self, quotas: Quotas, steps: int, key: int, first_step: int = 0) -> None:
        self._quotas, self._steps, self._key, self._first_step = quotas, steps, key, first_step
        self.before, end = quotas.after(np.array([first_step, first_step + steps]))
        self.draws = end - self.before
        self._length = round_length(len(end), quotas.batch)

    def __call__(self, steps: Ints, slots: Ints) -> tuple[Ints, Ints]:
        """The stratum in each slot, and which of that stratum's draws of the epoch it is."""
        full = int(np.count_nonzero(steps < self._steps // self._length * self._length))
        if full in (0, len(steps)):
            return self._fill(steps, slots, self._length if full else self._steps % self._length)
        head, tail = self(steps[:full], slots[:full]), self(steps[full:], slots[full:])
        return np.concatenate([head[0], tail[0]]), np.concatenate([head[1], tail[1]])

    def _fill(self, steps: Ints, slots: Ints, length: int) -> tuple[Ints, Ints]:
        rounds, within = np.divmod(steps, self._length)
        numbers = np.arange(rounds[0, 0], rounds[-1, 0] + 2)
        edges = np.minimum(numbers * self._length, self._steps)
        done = self._quotas.after(self._first_step + edges) - self.before
        order = self._order(numbers[:-1])
        cells = order + np.arange(len(order))[:, None] * order.shape[1]
        counts = np.diff(done, axis=0).take(cells)
        run, nth = fill_slots(counts, length, rounds - numbers[0], within, slots)
        return order.take(run), nth + done.take(cells).astype(np.uint32).take(run)

    def _order(self, rounds: Ints) -> Ints:
        """The order of strata in each round. Shuffling it varies the classes that share a batch."""
        strata = len(self.draws)
        if self._length == 1:
            return np.tile(np.arange(strata), (len(rounds), 1))
        return shuffled_range(strata, hashed(self._key, rounds))

"""Batch plans say which stratum fills each slot of each step. Their stream names the sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, starts_of
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.quotas import Quotas
from lightning_sampling.engine.rounds import Mixture
from lightning_sampling.engine.shuffle import derive_key, permute
from lightning_sampling.engine.strata import Rows
from lightning_sampling.engine.streams import Demand, Stream, Take

Fill = Callable[[Ints, Ints], tuple[Ints, Ints]]
"""From steps and slots to each slot's stratum, and which of its draws of the epoch that is."""


class BatchPlan(Protocol):
    stream: Stream

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        """As `GlobalBatchSampler.draw`."""

    def strata(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        """The stratum that `draw` fills each slot from, in a shape that broadcasts."""

    def shares(self, epoch: int, step: int) -> Floats:
        """The chance that a slot of this step goes to each stratum."""


class EpochPlan(ABC):
    """A plan that settles an epoch's counts at its start, and so is a pure function."""

    def __init__(self, stream: Stream, shape: Shape) -> None:
        self.stream, self.shape = stream, shape
        self._open: tuple[int, Fill, Take] | None = None

    @abstractmethod
    def used_before(self, epochs: Ints) -> Ints:
        """Each stratum's draws before each of a rising series of epochs."""

    @abstractmethod
    def lay_out(self, epoch: int) -> tuple[Demand, Fill]: ...

    def demand(self, epoch: int, key: int) -> Demand:
        used, after = self.used_before(np.array([epoch, epoch + 1]))
        return Demand(epoch, used, after - used, key, self.used_before)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        fill, take = self._opened(epoch)
        return take(*fill(steps, slots))

    def strata(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        return self._opened(epoch)[0](steps, slots)[0]

    def _opened(self, epoch: int) -> tuple[Fill, Take]:
        if self._open is None or self._open[0] != epoch:
            demand, fill = self.lay_out(epoch)
            self._open = epoch, fill, self.stream.open(demand)
        return self._open[1:]


class OneStratumPlan(EpochPlan):
    def shares(self, epoch: int, step: int) -> Floats:
        return np.ones(1)

    def used_before(self, epochs: Ints) -> Ints:
        return epochs[:, None] * (self.shape.steps * self.shape.batch)

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        return self.demand(epoch, self.shape.key("arcs", epoch)), self._fill

    def _fill(self, steps: Ints, slots: Ints) -> tuple[Ints, Ints]:
        return np.zeros((1, 1), np.intp), steps * self.shape.batch + slots


class _Stretch(NamedTuple):
    """Steps of an epoch that have one set of quotas, and the draws that were made before them."""

    epoch: int
    steps: range
    quotas: Quotas
    used: Ints


class MixedPlan(EpochPlan):
    """Every batch holds each stratum's share, in runs of `bundle` slots.

    Args:
        shares_at: the shares at a step of an epoch.
        shares_until: the next step of the epoch at which they may change. None if they never do;
            otherwise earlier epochs have to be counted through.
    """

    def __init__(
        self,
        stream: Stream,
        shape: Shape,
        shares_at: Callable[[int, int], Floats],
        shares_until: Callable[[int, int], int] | None = None,
        bundle: int = 1,
    ) -> None:
        super().__init__(stream, shape)
        self._shares_at, self._shares_until, self._bundle = shares_at, shares_until, bundle
        self._latest: list[_Stretch] = []

    def shares(self, epoch: int, step: int) -> Floats:
        return self._shares_at(epoch, step)

    def used_before(self, epochs: Ints) -> Ints:
        if self._shares_until is None:
            return self._stretches(0)[0].quotas.after(epochs * self.shape.steps) * self._bundle
        ends = (self._stretches(epoch - 1)[-1] if epoch else None for epoch in epochs.tolist())
        used = [0 * self._stretches(0)[0].used if end is None else _used_after(end) for end in ends]
        return np.array(used) * self._bundle

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        demand, fill = self.demand(epoch, self.shape.key("arcs", epoch)), self._fill_of(epoch)
        return demand, fill if self._bundle == 1 else partial(_in_bundles, fill, self._bundle)

    def _fill_of(self, epoch: int) -> Fill:
        steps, key = self.shape.steps, self.shape.key("rounds", epoch)
        if self._shares_until is None:
            return Mixture(self._stretches(0)[0].quotas, steps, key, first_step=epoch * steps)
        stretches = self._stretches(epoch)
        if len(stretches) == 1:
            return Mixture(stretches[0].quotas, steps, key)
        return partial(_in_stretches, stretches, key)

    def _stretches(self, epoch: int) -> list[_Stretch]:
        if not self._latest or self._latest[0].epoch > epoch:
            self._latest = list(self._stretches_after(None))
        while self._latest[0].epoch < epoch:
            self._latest = list(self._stretches_after(self._latest[-1]))
        return self._latest

    def _stretches_after(self, last: _Stretch | None) -> Iterator[_Stretch]:
        """Those of the next epoch. Each inherits the unspent fractions of the one before."""
        epoch, start, shape = 0 if last is None else last.epoch + 1, 0, self.shape
        while start < shape.steps:
            stop = self._shares_until(epoch, start) if self._shares_until else shape.steps
            shares, bundles = self._shares_at(epoch, start), shape.batch // self._bundle
            carry = None if last is None else last.quotas.carry_after(len(last.steps))
            quotas = Quotas(shares, bundles, shape.key("quotas"), carry)
            used = np.zeros(len(shares), np.int64) if last is None else _used_after(last)
            yield (last := _Stretch(epoch, range(start, stop), quotas, used))
            start = stop


def _used_after(stretch: _Stretch) -> Ints:
    return stretch.used + stretch.quotas.after(len(stretch.steps))


def _in_stretches(
    stretches: list[_Stretch], key: int, steps: Ints, slots: Ints
) -> tuple[Ints, Ints]:
    """The steps of a block lie in one stretch."""
    stretch = next(stretch for stretch in stretches if int(steps[0, 0]) in stretch.steps)
    start = stretch.steps.start
    mixture = Mixture(stretch.quotas, len(stretch.steps), derive_key(key, start))
    stratum, nth = mixture(steps - start, slots)
    return stratum, nth + (stretch.used - stretches[0].used).take(stratum)


def _in_bundles(fill: Fill, bundle: int, steps: Ints, slots: Ints) -> tuple[Ints, Ints]:
    stratum, nth = fill(steps, slots[:, ::bundle] // bundle)
    return stratum.repeat(bundle, axis=1), nth.repeat(bundle, axis=1) * bundle + slots % bundle


def whole_batches(draws: Array, batch: int) -> Floats:
    """The batches that hold so many draws. A little slack absorbs rounding in a sum of floats."""
    batches: Floats = np.maximum(np.ceil(draws / batch - 1e-9), draws > 0)
    return batches


class GroupedPlan(EpochPlan):
    """Every batch comes from one stratum, and strata get steps in proportion to `batches`."""

    def __init__(self, stream: Stream, shape: Shape, batches: Floats) -> None:
        super().__init__(stream, shape)
        self._shares: Floats = batches / batches.sum()
        self._quotas = Quotas(batches, shape.steps, shape.key("groups"))

    def shares(self, epoch: int, step: int) -> Floats:
        return self._shares

    def used_before(self, epochs: Ints) -> Ints:
        return self._quotas.after(epochs) * self.shape.batch

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        demand = self.demand(epoch, self.shape.key("arcs", epoch))
        counts = demand.draws // self.shape.batch
        return demand, partial(self._fill, counts, self.shape.key("steps", epoch))

    def _fill(self, counts: Ints, key: int, steps: Ints, slots: Ints) -> tuple[Ints, Ints]:
        group, batch = _find_run(counts, permute(steps, self.shape.steps, key))
        return group, batch * self.shape.batch + slots


def _find_run(lengths: Ints, positions: Ints) -> tuple[Ints, Ints]:
    """With runs laid end to end, the run that each position is in, and how far into it."""
    run = lengths.cumsum().searchsorted(positions, side="right")
    return run, positions - starts_of(lengths)[run]


class SourcesPlan(EpochPlan):
    """One pass over sources. `weights` are shares of each batch or, `by_quota`, draws a pass."""

    def __init__(
        self,
        stream: Stream,
        shape: Shape,
        weights: Floats,
        by_quota: bool,
        shuffle: bool,
        number: int,
    ) -> None:
        super().__init__(stream, shape)
        self._weights = weights
        self._shares: Floats = weights / weights.sum()
        self._by_quota, self._shuffle, self._number = by_quota, shuffle, number
        if by_quota:  # The slots that quotas leave over rotate over the sources.
            spare = shape.steps * shape.batch - int(weights.sum())
            self._quotas = Quotas(weights > 0, spare, shape.key("extra"))
        else:
            self._quotas = Quotas(self._shares, shape.batch, shape.key("quotas"))

    def shares(self, epoch: int, step: int) -> Floats:
        return self._shares

    def used_before(self, epochs: Ints) -> Ints:
        if self._by_quota:
            whole: Ints = epochs[:, None] * self._weights.astype(np.int64)
            return whole + self._quotas.after(epochs)
        return self._quotas.after(epochs * self.shape.steps)

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        shape, key = self.shape, self.shape.key("pass", epoch, self._number)
        demand = self.demand(epoch, key)
        if not self._shuffle:
            return demand, partial(self._in_order, demand.draws)
        if self._by_quota:
            return demand, Mixture(Quotas(demand.draws, shape.batch, key), shape.steps, key)
        return demand, Mixture(self._quotas, shape.steps, key, first_step=epoch * shape.steps)

    def _in_order(self, draws: Ints, steps: Ints, slots: Ints) -> tuple[Ints, Ints]:
        return _find_run(draws, steps * self.shape.batch + slots)


@dataclass
class RepeatedPlan:
    """An epoch is made of `passes`, each a plan of `steps` steps over the one stream."""

    stream: Stream
    passes: list[SourcesPlan]
    steps: int

    def shares(self, epoch: int, step: int) -> Floats:
        return self.passes[0].shares(epoch, step % self.steps)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        return np.concatenate([plan.draw(epoch, *at) for plan, *at in self._by_pass(steps, slots)])

    def strata(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        return np.concatenate(
            [plan.strata(epoch, *at) for plan, *at in self._by_pass(steps, slots)]
        )

    def _by_pass(self, steps: Ints, slots: Ints) -> Iterator[tuple[SourcesPlan, Ints, Ints]]:
        numbers, steps = np.divmod(steps, self.steps)
        for number in range(numbers[0, 0], numbers[-1, 0] + 1):
            rows = numbers[:, 0] == number
            yield self.passes[number], steps[rows], slots[rows]


@dataclass(frozen=True)
class Endless:
    """A stream of one stratum: the epochs of a plan with batches of one, laid end to end."""

    plan: BatchPlan
    steps: int

    def open(self, demand: Demand) -> Take:
        return partial(self._take, int(demand.used[0]))

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        return self.plan.stream.probability(shares, samples)

    def _take(self, used: int, stratum: Ints, nth: Ints) -> Ints:
        epochs, steps = np.divmod(used + nth, self.steps)
        parts = np.split(steps[:, None], np.flatnonzero(np.diff(epochs)) + 1)
        drawn = (
            self.plan.draw(int(epochs[0]) + at, part, 0 * part) for at, part in enumerate(parts)
        )
        return np.concatenate(list(drawn))[:, 0]

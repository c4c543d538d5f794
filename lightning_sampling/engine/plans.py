"""Batch plans say which stratum fills each slot of each step. Their stream names the sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, starts_of
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.quotas import Quotas
from lightning_sampling.engine.rounds import Mixture
from lightning_sampling.engine.shuffle import permute
from lightning_sampling.engine.streams import Demand, Stream, Take

Fill = Callable[[Ints, Ints], tuple[Ints, Ints]]
"""From steps and slots to each slot's stratum, and which of its draws of the epoch that is."""


class BatchPlan(Protocol):
    stream: Stream

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        """As `GlobalBatchSampler.draw`."""

    def shares(self, epoch: int, step: int) -> Floats:
        """The chance that a slot of this step goes to each stratum."""


class EpochPlan(ABC):
    """A plan that settles an epoch's counts at its start, and so is a pure function."""

    def __init__(self, stream: Stream, shape: Shape) -> None:
        self.stream, self.shape = stream, shape
        self._open: tuple[int, Fill, Take] | None = None

    @abstractmethod
    def lay_out(self, epoch: int) -> tuple[Demand, Fill]: ...

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        if self._open is None or self._open[0] != epoch:
            demand, fill = self.lay_out(epoch)
            self._open = epoch, fill, self.stream.open(demand)
        _, fill, take = self._open
        return take(*fill(steps, slots))


class OneStratumPlan(EpochPlan):
    def shares(self, epoch: int, step: int) -> Floats:
        return np.ones(1)

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        draws = np.array([self.shape.steps * self.shape.batch])
        return Demand(epoch, epoch * draws, draws, self.shape.key("arcs", epoch)), self._fill

    def _fill(self, steps: Ints, slots: Ints) -> tuple[Ints, Ints]:
        return np.zeros((1, 1), np.intp), steps * self.shape.batch + slots


class _Origin(NamedTuple):
    """The quotas that hold from the start of an epoch, and the draws made before it."""

    epoch: int
    quotas: Quotas
    used: Ints


class MixedPlan(EpochPlan):
    """Every batch holds each stratum's share, in runs of `bundle` slots.

    Unless the shares are `constant`, earlier epochs have to be counted through.
    """

    def __init__(
        self,
        stream: Stream,
        shape: Shape,
        shares_in: Callable[[int], Floats],
        constant: bool,
        bundle: int,
    ) -> None:
        super().__init__(stream, shape)
        self._shares_in, self._constant, self._bundle = shares_in, constant, bundle
        self._origin: _Origin | None = None

    def shares(self, epoch: int, step: int) -> Floats:
        return self._shares_in(epoch)

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        origin, shape = self._origin_of(0 if self._constant else epoch), self.shape
        first_step = (epoch - origin.epoch) * shape.steps
        mixture = Mixture(origin.quotas, shape.steps, shape.key("rounds", epoch), first_step)
        used, draws = (origin.used + mixture.before) * self._bundle, mixture.draws * self._bundle
        fill = mixture if self._bundle == 1 else partial(_in_bundles, mixture, self._bundle)
        return Demand(epoch, used, draws, shape.key("arcs", epoch)), fill

    def _origin_of(self, epoch: int) -> _Origin:
        origin, steps = self._origin, self.shape.steps
        if origin is None or origin.epoch > epoch:
            quotas = self._quotas(0)
            origin = _Origin(0, quotas, quotas.after(0))
        while origin.epoch < epoch:
            quotas = self._quotas(origin.epoch + 1, origin.quotas.carry_after(steps))
            origin = _Origin(origin.epoch + 1, quotas, origin.used + origin.quotas.after(steps))
        self._origin = origin
        return origin

    def _quotas(self, epoch: int, carry: list[Floats] | None = None) -> Quotas:
        bundles = self.shape.batch // self._bundle
        return Quotas(self._shares_in(epoch), bundles, self.shape.key("quotas"), carry)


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

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        before, after = self._quotas.after(np.array([epoch, epoch + 1]))
        counts, shape = after - before, self.shape
        demand = Demand(epoch, before * shape.batch, counts * shape.batch, shape.key("arcs", epoch))
        return demand, partial(self._fill, counts, shape.key("steps", epoch))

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

    def shares(self, epoch: int, step: int) -> Floats:
        return self._shares

    def lay_out(self, epoch: int) -> tuple[Demand, Fill]:
        shape, key = self.shape, self.shape.key("pass", epoch, self._number)
        if self._by_quota:
            used, draws = self._quota_of(epoch)
            mixture = Mixture(Quotas(draws, shape.batch, key), shape.steps, key)
        else:
            quotas = Quotas(self._shares, shape.batch, shape.key("quotas"))
            mixture = Mixture(quotas, shape.steps, key, first_step=epoch * shape.steps)
            used, draws = mixture.before, mixture.draws
        fill = mixture if self._shuffle else partial(self._in_order, draws)
        return Demand(epoch, used, draws, key), fill

    def _in_order(self, draws: Ints, steps: Ints, slots: Ints) -> tuple[Ints, Ints]:
        return _find_run(draws, steps * self.shape.batch + slots)

    def _quota_of(self, epoch: int) -> tuple[Ints, Ints]:
        """Each source's draws before this epoch, and in it. Spare slots rotate over the sources."""
        quota = self._weights.astype(np.int64)
        spare = self.shape.steps * self.shape.batch - int(quota.sum())
        rotation = Quotas(quota > 0, spare, self.shape.key("extra"))
        before, after = rotation.after(np.array([epoch, epoch + 1]))
        return epoch * quota + before, quota + after - before


@dataclass
class RepeatedPlan:
    """An epoch is made of `passes`, each a plan of `steps` steps over the one stream."""

    stream: Stream
    passes: list[SourcesPlan]
    steps: int

    def shares(self, epoch: int, step: int) -> Floats:
        return self.passes[0].shares(epoch, step % self.steps)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        numbers, steps = np.divmod(steps, self.steps)
        parts = []
        for number in range(numbers[0, 0], numbers[-1, 0] + 1):
            rows = numbers[:, 0] == number
            parts.append(self.passes[number].draw(epoch, steps[rows], slots[rows]))
        return np.concatenate(parts)

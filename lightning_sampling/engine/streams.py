"""Streams say which member of a stratum each of its draws is. They know nothing of batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from lightning_sampling.engine.arrays import CHUNK, Floats, Ints, chunks
from lightning_sampling.engine.circles import Circles, Orders
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.shuffle import derive_key, hashed, permute, uniform
from lightning_sampling.engine.strata import Rows, Strata

Take = Callable[[Ints, Ints], Ints]
"""From strata and numbers n to the sample that is each one's nth draw of the epoch."""
History = Callable[[Ints], Ints]


@dataclass(frozen=True)
class Demand:
    """What an epoch asks of each stratum: `draws` more after `used`, shuffled under `key`.

    `used_before` gives `used` for any rising series of epochs, a row for each.
    """

    epoch: int
    used: Ints
    draws: Ints
    key: int
    used_before: History | None = None


class Stream(Protocol):
    """Pure: the same demand gives the same draws, in whatever order they are asked for."""

    def open(self, demand: Demand) -> Take: ...

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        """The chance that a draw is each of these samples, given each stratum's chance."""


class Turns:
    """Members take turns. A stratum lies on a shuffled circle, and an epoch takes whole laps of it
    and then the next arc, each in an order of its own. So use counts differ by at most one after
    every epoch, and a stratum that is large enough repeats nothing.
    """

    def __init__(self, strata: Strata, shape: Shape) -> None:
        self.strata, self._reshuffles = strata, shape.reshuffles
        self._first = self._latest = Circles.first(strata.sizes, shape.key("circle"))

    def open(self, demand: Demand) -> Take:
        before = self._circles(demand.epoch, demand.used_before)
        if self._reshuffles:
            self._latest = before.after((demand.used + demand.draws)[None])
        return _EpochOfTurns(self.strata, demand, before, self._latest)

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        return self.strata.spread(shares, samples)

    def _circles(self, epochs: int, history: History | None) -> Circles:
        """Only counts are gone through, and only those of epochs that it has not yet seen."""
        circles = self._latest if self._latest.epochs <= epochs else self._first
        if self._reshuffles:
            assert history is not None
            ends = np.arange(circles.epochs, epochs) + 1
            for part in chunks(len(ends), max(1, CHUNK // len(self.strata))):
                circles = circles.after(history(ends[part]))
        self._latest = circles
        return circles


class _EpochOfTurns:
    def __init__(self, strata: Strata, demand: Demand, before: Circles, now: Circles) -> None:
        sizes = now.sizes
        self._strata, self._order = strata, Orders(now)
        self._in_laps = (demand.draws // sizes * sizes).astype(np.uint32)
        self._arc_length = (demand.draws % sizes).astype(np.uint32)
        self._arc_start = (demand.used % sizes).astype(np.uint32)
        self._keys = hashed(demand.key, np.arange(len(sizes)))
        # Up to the circle's end, an arc may still be in the order that this epoch replaces.
        self._starting_keys = np.where(self._arc_start > 0, before.keys(), self._order.keys)
        self._has_two_orders = not np.array_equal(self._starting_keys, self._order.keys)

    def __call__(self, stratum: Ints, nth: Ints) -> Ints:
        nth = nth.astype(np.uint32, copy=False)
        if not self._in_laps.any():
            place = permute(nth, self._arc_length.take(stratum), self._keys.take(stratum))
            return self._strata.member(stratum, self._on_circle(stratum, place))
        size = self._order.sizes.take(stratum)
        lap, place = np.divmod(nth, size)
        on_arc = nth >= self._in_laps.take(stratum)
        length = size - on_arc * (size - self._arc_length.take(stratum))
        place = permute(place, length, hashed(self._keys.take(stratum), lap))
        if (arc := np.flatnonzero(on_arc)).size:
            owner = np.broadcast_to(stratum, place.shape).take(arc)
            place.put(arc, self._on_circle(owner, place.take(arc)))
        return self._strata.member(stratum, place)

    def _on_circle(self, stratum: Ints, place: Ints) -> Ints:
        place, size = place + self._arc_start.take(stratum), self._order.sizes.take(stratum)
        keys = self._order.keys.take(stratum)
        if self._has_two_orders:
            keys = np.where(place < size, self._starting_keys.take(stratum), keys)
        return self._order.at(stratum, np.minimum(place, place - size), keys)


@dataclass(frozen=True)
class Laps:
    """Members take turns in laps that are each shuffled anew, and run on from epoch to epoch.

    Unlike `Turns`, this does not look at how many draws an epoch will make, which feedback cannot
    say. So an epoch may repeat a sample where two laps meet.
    """

    strata: Strata
    key: int

    def open(self, demand: Demand) -> Take:
        return partial(self._take, demand.used, hashed(self.key, np.arange(len(self.strata))))

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        return self.strata.spread(shares, samples)

    def _take(self, used: Ints, keys: Ints, stratum: Ints, nth: Ints) -> Ints:
        size = self.strata.sizes.take(stratum)
        lap, place = np.divmod(used.take(stratum) + nth, size)
        return self.strata.member(stratum, permute(place, size, hashed(keys.take(stratum), lap)))


@dataclass(frozen=True)
class Independent:
    """Every draw picks a member at random."""

    strata: Strata
    seed: int

    def open(self, demand: Demand) -> Take:
        return partial(self._take, demand)

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        return self.strata.spread(shares, samples)

    def _take(self, demand: Demand, stratum: Ints, nth: Ints) -> Ints:
        nth = permute(nth, demand.draws[stratum], hashed(demand.key, stratum))
        chance = uniform(hashed(derive_key(self.seed, "replacement", demand.epoch), stratum), nth)
        return self.strata.member(stratum, (chance * self.strata.sizes[stratum]).astype(np.int64))

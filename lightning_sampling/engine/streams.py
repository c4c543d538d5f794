"""Streams say which member of a stratum each of its draws is. They know nothing of batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.shuffle import derive_key, hashed, permute, uniform
from lightning_sampling.engine.strata import Rows, Strata

Take = Callable[[Ints, Ints], Ints]
"""From strata and numbers n to the sample that is each one's nth draw of the epoch."""


@dataclass(frozen=True)
class Demand:
    """What an epoch asks of each stratum: `draws` more after `used`, shuffled under `key`."""

    epoch: int
    used: Ints
    draws: Ints
    key: int


class Stream(Protocol):
    """Pure: the same demand gives the same draws, in whatever order they are asked for."""

    def open(self, demand: Demand) -> Take: ...

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        """The chance that a draw is each of these samples, given each stratum's chance."""


@dataclass(frozen=True)
class Turns:
    """Members take turns. A stratum lies on a shuffled circle, and an epoch takes whole laps of it
    and then the next arc, each in an order of its own. So use counts differ by at most one after
    every epoch, and a stratum that is large enough repeats nothing.
    """

    strata: Strata
    seed: int

    def open(self, demand: Demand) -> Take:
        return _EpochOfTurns(self.strata, demand, self._circle_keys())

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        return self.strata.spread(shares, samples)

    def uses(self, drawn: Ints) -> Ints:
        """Each member's draws, once each stratum has had so many in whole epochs."""
        strata = self.strata
        stratum = np.arange(len(strata)).repeat(strata.sizes)
        place, size = np.arange(len(stratum)) - strata.starts[stratum], strata.sizes[stratum]
        members = strata.member(stratum, permute(place, size, self._circle_keys()[stratum]))
        uses = np.empty(len(stratum), np.int64)
        uses[members] = (drawn[stratum] - place + size - 1) // size
        return uses

    def _circle_keys(self) -> Ints:
        return hashed(derive_key(self.seed, "circle"), np.arange(len(self.strata)))


class _EpochOfTurns:
    def __init__(self, strata: Strata, demand: Demand, circle_keys: Ints) -> None:
        sizes = np.maximum(strata.sizes, 1)
        self._strata, self._sizes, self._circle_keys = strata, sizes.astype(np.uint32), circle_keys
        self._in_laps = (demand.draws // sizes * sizes).astype(np.uint32)
        self._arc_length = (demand.draws % sizes).astype(np.uint32)
        self._arc_start = (demand.used % sizes).astype(np.uint32)
        self._keys = hashed(demand.key, np.arange(len(sizes)))

    def __call__(self, stratum: Ints, nth: Ints) -> Ints:
        nth = nth.astype(np.uint32, copy=False)
        size = self._sizes.take(stratum)
        if not self._in_laps.any():
            place = permute(nth, self._arc_length.take(stratum), self._keys.take(stratum))
            return self._strata.member(stratum, self._on_circle(stratum, place, size))
        lap, place = np.divmod(nth, size)
        on_arc = nth >= self._in_laps.take(stratum)
        length = size - on_arc * (size - self._arc_length.take(stratum))
        place = permute(place, length, hashed(self._keys.take(stratum), lap))
        if (arc := np.flatnonzero(on_arc)).size:
            owner = np.broadcast_to(stratum, place.shape).take(arc)
            place.put(arc, self._on_circle(owner, place.take(arc), self._sizes.take(owner)))
        return self._strata.member(stratum, place)

    def _on_circle(self, stratum: Ints, place: Ints, size: Ints) -> Ints:
        place = place + self._arc_start.take(stratum)
        return permute(np.minimum(place, place - size), size, self._circle_keys.take(stratum))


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


@dataclass(frozen=True)
class Nested:
    """The members of `outer`, such as a class's patients, are the strata of any `inner` stream."""

    outer: Turns
    inner: Stream

    def open(self, demand: Demand) -> Take:
        used, after = self.outer.uses(demand.used), self.outer.uses(demand.used + demand.draws)
        passed_on = replace(demand, used=used, draws=after - used, key=derive_key(demand.key))
        return partial(self._take, self.outer.open(demand), self.inner.open(passed_on))

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        return self.inner.probability(self.outer.probability(shares, slice(None)), samples)

    def _take(self, outer: Take, inner: Take, stratum: Ints, nth: Ints) -> Ints:
        # A member comes once a lap, so the lap's number says which of its own draws this is.
        return inner(outer(stratum, nth), nth // self.outer.strata.sizes.take(stratum))

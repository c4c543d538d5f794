"""Groups of samples, each walked in a shuffled cycle so that its members take turns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lightning_sampling.engine.arrays import (
    CHUNK,
    Array,
    Ints,
    chunks,
    count_codes,
    stable_order,
    starts_of,
)
from lightning_sampling.engine.shuffle import hashed, permute


class Strata:
    """`members` lists the samples stratum by stratum; without it, strata are consecutive ranges."""

    def __init__(self, sizes: Ints, members: Ints | None = None) -> None:
        self.sizes = np.asarray(sizes, np.int64)
        self.starts = starts_of(self.sizes)
        self.members = members

    @classmethod
    def from_codes(cls, codes: Ints, count: int) -> Self:
        """Group sample numbers by code: a counting sort, in chunks to bound the peak memory."""
        sizes = count_codes(codes, count)
        members = np.empty(len(codes), np.int32)
        free = starts_of(sizes)
        for part in chunks(len(codes), max(CHUNK, count)):
            found = np.bincount(codes[part], minlength=count)
            places = np.repeat(free - starts_of(found), found)
            places += np.arange(len(places))
            members[places] = stable_order(codes[part]) + part.start
            free += found
        return cls(sizes, members)

    def __len__(self) -> int:
        return len(self.sizes)

    def member(self, stratum: Ints, place: Ints) -> Ints:
        position = self.starts.take(stratum) + place
        return position if self.members is None else self.members.take(position)

    def in_turn(self, stratum: Ints, nth: Ints, keys: Ints) -> Ints:
        """Each stratum's nth draw, when it is drawn in whole turns, each shuffled anew."""
        size = self.sizes.take(stratum)
        turn, place = np.divmod(nth, size)
        return self.member(stratum, permute(place, size, hashed(keys.take(stratum), turn)))

    def spread(self, shares: Array, samples: int) -> Array:
        """Divide each stratum's share evenly among its members."""
        each = np.repeat(shares / np.maximum(self.sizes, 1), self.sizes)
        return each if self.members is None else count_codes(self.members, samples, each)


@dataclass
class Arcs:
    """One epoch's draws from strata that lie on circles, shuffled once under `circle_key`.

    A stratum has been drawn `used` times before and gives `draws` now: whole turns, then the next
    arc of its circle. Each turn and the arc are shuffled under `key`. So use counts differ by at
    most one after every epoch, and a stratum that is large enough repeats nothing.
    """

    strata: Strata
    used: Ints
    draws: Ints
    circle_key: int
    key: int

    def __post_init__(self) -> None:
        sizes = np.maximum(self.strata.sizes, 1)
        numbers = np.arange(len(sizes))
        self._sizes = sizes.astype(np.uint32)
        self._in_turns = (self.draws // sizes * sizes).astype(np.uint32)
        self._rest = (self.draws % sizes).astype(np.uint32)
        self._start = (self.used % sizes).astype(np.uint32)
        self._keys = hashed(self.key, numbers)
        self._circle_keys = hashed(self.circle_key, numbers)

    def pick(self, stratum: Ints, nth: Ints) -> Ints:
        """The sample that is each stratum's nth draw of the epoch."""
        nth = nth.astype(np.uint32, copy=False)
        size = self._sizes.take(stratum)
        if not self._in_turns.any():
            place = permute(nth, self._rest.take(stratum), self._keys.take(stratum))
            return self.strata.member(stratum, self._on_circle(stratum, place, size))
        turn, place = np.divmod(nth, size)
        on_arc = nth >= self._in_turns.take(stratum)
        length = size - on_arc * (size - self._rest.take(stratum))
        place = permute(place, length, hashed(self._keys.take(stratum), turn))
        if (arc := np.flatnonzero(on_arc)).size:
            owner = np.broadcast_to(stratum, place.shape).take(arc)
            place.put(arc, self._on_circle(owner, place.take(arc), self._sizes.take(owner)))
        return self.strata.member(stratum, place)

    def _on_circle(self, stratum: Ints, place: Ints, size: Ints) -> Ints:
        place = place + self._start.take(stratum)
        return permute(np.minimum(place, place - size), size, self._circle_keys.take(stratum))

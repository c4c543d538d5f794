"""The order in which a stratum's members take turns, shuffled anew from lap to lap.

An epoch that ends one lap and begins the next must not draw a member twice. It takes the `tail`
last members of the old order and the `head` first of the new, so a member that would be in both
swaps with one from just after the head. That leaves the new order's own end untouched, and so
independent of all earlier orders, as long as the epoch draws at most half of the stratum.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.shuffle import hashed, permute, unpermute


@dataclass(frozen=True)
class Circles:
    """Each stratum's order after `epochs` epochs and `used` draws. It has had `shuffles` others."""

    sizes: Ints
    first_keys: Ints
    epochs: int
    used: Ints
    shuffles: Ints
    tail: Ints
    head: Ints

    @classmethod
    def first(cls, sizes: Ints, key: int) -> Self:
        none = np.zeros(len(sizes), np.int64)
        return cls(np.maximum(sizes, 1), hashed(key, np.arange(len(sizes))), 0, *[none] * 4)

    def after(self, used: Ints) -> Self:
        """Go on through some epochs. A row of `used` has the draws up to the end of each."""
        before = np.concatenate([self.used[None], used[:-1]])
        draws, tail = used - before, -before % self.sizes
        begins_lap = (draws > tail) & (before > 0)
        shuffled = begins_lap & ((tail == 0) | (2 * draws <= self.sizes))
        if not shuffled.any():
            return replace(self, epochs=self.epochs + len(used), used=used[-1])
        latest = len(used) - 1 - shuffled[::-1].argmax(axis=0), np.arange(len(self.sizes))
        changed = shuffled[latest]
        return replace(
            self,
            epochs=self.epochs + len(used),
            used=used[-1],
            shuffles=self.shuffles + shuffled.sum(axis=0),
            tail=np.where(changed, tail[latest], self.tail),
            head=np.where(changed, (draws - tail)[latest], self.head),
        )

    def keys(self, back: int = 0) -> Ints:
        """Those of the current orders, or of the ones before."""
        count = self.shuffles - back
        return np.where(count > 0, hashed(self.first_keys, count), self.first_keys)


class Orders:
    """Looks up who is at a place of a circle."""

    def __init__(self, circles: Circles) -> None:
        self._circles, self.keys = circles, circles.keys()
        self.sizes = circles.sizes.astype(np.uint32)
        self._swaps_until = np.where(circles.tail > 0, circles.head + circles.tail, 0)

    def at(self, stratum: Ints, place: Ints, keys: Ints) -> Ints:
        member = permute(place, self.sizes.take(stratum), keys)
        if (near := np.flatnonzero(place < self._swaps_until.take(stratum))).size:
            owner = (
                stratum.ravel()
                if stratum.size == 1
                else np.broadcast_to(stratum, place.shape).take(near)
            )
            member.put(
                near,
                _after_swaps(self._table.take(owner, axis=1), place.take(near), member.take(near)),
            )
        return member

    @cached_property
    def _table(self) -> Ints:
        circles = self._circles
        return np.array(
            [self.sizes, circles.tail, circles.head, circles.keys(back=1), self.keys], np.uint32
        )


def _after_swaps(table: Ints, place: Ints, member: Ints) -> Ints:
    """Who is at some places near a circle's start, where a plain shuffle has `member`.

    `table` has a column for each place, or one for all.
    """

    def columns(at: Ints) -> Ints:
        return table if table.shape[1] == 1 else table.take(at, axis=1)

    # The kth place after the head is kept for the kth member of the tail, if it comes so early.
    is_open = place < table[2]
    if (at := np.flatnonzero(~is_open)).size:
        size, tail, head, old, new = columns(at)
        owner = permute(place.take(at) - head + (size - tail), size, old)
        is_open[at] = is_late = unpermute(owner, size, new) >= head + tail
        member[at] = np.where(is_late, member.take(at), owner)
    # Anywhere else, a member of the tail gives way to the one whose place it takes.
    at = np.flatnonzero(is_open)
    while at.size:
        size, tail, _, old, _ = columns(at)
        old_place = unpermute(member.take(at), size, old)
        clashes = np.flatnonzero(old_place >= size - tail)
        if (at := at.take(clashes)).size:
            size, tail, head, _, new = columns(at)
            member[at] = permute(old_place.take(clashes) - (size - tail) + head, size, new)
    return member

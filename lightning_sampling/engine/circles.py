"""The order in which a stratum's members take turns, shuffled anew from lap to lap.

An epoch that ends one lap and begins the next must not draw a member twice. It takes the `tail`
last members of the old order and the `head` first of the new, so a member that would be in both
swaps with one from just after the head. That leaves the new order's own end untouched, and so
independent of all earlier orders, as long as the epoch draws at most half of the stratum.
"""

from dataclasses import dataclass, replace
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

    def swaps_until(self) -> Ints:
        """The place from which the current order is a plain shuffle."""
        return np.where(self.tail > 0, self.head + self.tail, 0)

    def after_swaps(self, stratum: Ints, place: Ints, member: Ints) -> Ints:
        """Who is at some places below `swaps_until`, where a plain shuffle has `member`."""
        size, tail, head = (column.take(stratum) for column in (self.sizes, self.tail, self.head))
        old, new = self.keys(back=1).take(stratum), self.keys().take(stratum)
        member, is_open = member.copy(), np.ones(len(member), bool)
        # The kth place after the head is kept for the kth member of the tail, if it comes so early.
        if (at := np.flatnonzero(place >= head)).size:
            owner = permute(size[at] - tail[at] + place[at] - head[at], size[at], old[at])
            is_early = unpermute(owner, size[at], new[at]) < head[at] + tail[at]
            member[at[is_early]], is_open[at[is_early]] = owner[is_early], False
        # Anywhere else, a member of the tail gives way to the one whose place it takes.
        at = np.flatnonzero(is_open)
        while at.size:
            kth = unpermute(member[at], size[at], old[at]) - (size[at] - tail[at])
            if (at := at[kth >= 0]).size:
                member[at] = permute(head[at] + kth[kth >= 0], size[at], new[at])
        return member

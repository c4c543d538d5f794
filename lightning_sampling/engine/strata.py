"""Groups of samples: classes, sources, or whatever else gets a share of the draws."""

from functools import cached_property
from typing import Self

import numpy as np

from lightning_sampling.engine.arrays import (
    CHUNK,
    Floats,
    Ints,
    chunks,
    count_codes,
    stable_order,
    starts_of,
)

Rows = Ints | slice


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

    @cached_property
    def codes(self) -> Ints:
        """The stratum of each sample."""
        numbers = np.arange(len(self), dtype=np.min_scalar_type(len(self) - 1))
        codes = listed = numbers.repeat(self.sizes)
        if self.members is not None:
            codes = np.empty_like(listed)
            for part in chunks(len(codes)):
                codes[self.members[part]] = listed[part]
        return codes

    def spread(self, shares: Floats, samples: Rows) -> Floats:
        """What some samples get, when each stratum's share is divided evenly."""
        each: Floats = shares / np.maximum(self.sizes, 1)
        return each[self.codes[samples]]


class OverlappingStrata(Strata):
    """Strata of multi-label data, where each of `samples` is in any number of them."""

    def __init__(self, sizes: Ints, members: Ints, samples: int) -> None:
        super().__init__(sizes, members)
        self._listed, self._samples = members, samples

    @cached_property
    def codes(self) -> Ints:
        """The smallest stratum that each sample is in, or the number of strata if it is in none."""
        codes = np.full(self._samples, len(self), np.min_scalar_type(len(self)))
        for at in np.argsort(-self.sizes, kind="stable").tolist():
            codes[self._members_of(at)] = at
        return codes

    def spread(self, shares: Floats, samples: Rows) -> Floats:
        each = shares / self.sizes
        if isinstance(samples, slice):
            return count_codes(self._listed, self._samples, each.repeat(self.sizes))[samples]
        strata, edges = self._by_sample
        first, stop = edges[samples], edges[np.add(samples, 1)]
        owner = np.arange(first.size).repeat(counts := (stop - first).ravel())
        pairs = np.arange(len(owner)) + (first.ravel() - starts_of(counts))[owner]
        return (
            np.bincount(owner, each[strata[pairs]], first.size).astype(float).reshape(first.shape)
        )

    @cached_property
    def _by_sample(self) -> tuple[Ints, Ints]:
        """The strata of one sample after another, and the edges between samples."""
        edges = np.append(0, count_codes(self._listed, self._samples).cumsum()).astype(np.int32)
        strata, free = np.empty(len(self._listed), np.min_scalar_type(len(self))), edges[:-1].copy()
        for at in range(len(self)):
            strata[free[members := self._members_of(at)]] = at
            free[members] += 1
        return strata, edges

    def _members_of(self, stratum: int) -> Ints:
        return self._listed[self.starts[stratum] :][: self.sizes[stratum]]

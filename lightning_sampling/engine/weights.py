"""Draws in proportion to a weight for each sample, by systematic sampling."""

from functools import partial

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, GuidedSearch, Ints, chunks, starts_of
from lightning_sampling.engine.shuffle import GOLDEN_RATIO, derive_key, hashed, permute, uniform
from lightning_sampling.engine.strata import Rows, Strata
from lightning_sampling.engine.streams import Demand, Take

# Sums within a page are float32, which fills one cache line; sums of pages are float64.
_PAGE = 16


class Weighted:
    """A stream in which members come in proportion to their weights, which add up to `totals`."""

    def __init__(
        self, weights: Array, strata: Strata, totals: Floats, seed: int, independent: bool
    ) -> None:
        self._weights, self._strata, self._totals = weights, strata, totals
        self._seed, self._independent = seed, independent
        self._line = _Line(weights, strata, derive_key(seed, "line"))

    def open(self, demand: Demand) -> Take:
        return partial(self._take, demand)

    def probability(self, shares: Floats, samples: Rows) -> Floats:
        density = shares / np.where(self._totals > 0, self._totals, 1)
        chances: Floats = self._weights[samples] * density[self._strata.codes[samples]]
        return chances

    def _take(self, demand: Demand, group: Ints, nth: Ints) -> Ints:
        if len(self._strata) == 1:
            group = group[:1]  # Broadcasts as a scalar, which is faster.
        keys = hashed(derive_key(self._seed, "points", demand.epoch), group)
        if self._independent:
            # One hash has too few values to reach each of many millions of samples evenly.
            fraction = (hashed(keys, nth) + uniform(hashed(keys, keys), nth)) / 2**32
        else:
            # The golden ratio spreads the offsets, so that rounding evens out over the epochs.
            offset = (derive_key(self._seed, "offset") / 2**32 + demand.epoch * GOLDEN_RATIO) % 1
            draws = demand.draws[group]
            fraction = (permute(nth, draws, keys) + offset) / draws
        return self._line.sample_at(group, fraction)


class _Line:
    """Samples laid on a line, group by group, each as long as its weight.

    Evenly spaced points hit a sample its expected number of times, rounded up or down. The order
    within a group is shuffled, so that a pattern in the rows cannot fall in step with the points.
    """

    def __init__(self, weights: Array, groups: Strata, key: int) -> None:
        self._groups = groups
        self._keys = hashed(key, np.arange(len(groups)))
        pages = -(-groups.sizes // _PAGE)
        self._first_page = starts_of(pages)
        self._sums = np.zeros((int(pages.sum()), _PAGE), np.float32)
        # A power of two keeps whole weights whole, and any weight within float32's range.
        scale = 0.5 ** int(np.frexp(float(weights.max()))[1])
        for part in chunks(len(self._sums), 2048):
            group, place = self._places(part)
            size = groups.sizes[group]
            samples = self._sample(group, np.minimum(place, size - 1))
            lengths = weights.take(samples).astype(np.float64) * scale * (place < size)
            self._sums[part] = lengths.cumsum(axis=1)
        self._edges = np.concatenate([[0], self._sums[:, -1].cumsum(dtype=np.float64)])
        self._find_page = GuidedSearch(self._edges[1:], cells=3 * len(self._sums))
        self._starts = self._edges[self._first_page]
        self._ends = self._edges[self._first_page + pages]

    def sample_at(self, group: Ints, fraction: Floats) -> Ints:
        """The sample that lies a fraction, between 0 and 1, of the way through each group."""
        start, end = self._starts[group], self._ends[group]
        points = np.clip(start + fraction * (end - start), np.nextafter(start, end), end)
        page = self._find_page(points)
        position = page * _PAGE
        within = (points - self._edges.take(page)).astype(np.float32)
        within = np.minimum(within, self._sums.take(position + (_PAGE - 1)))
        for half in (8, 4, 2, 1):
            position += (self._sums.take(position + (half - 1)) < within) * half
        return self._sample(group, position - self._first_page[group] * _PAGE)

    def _places(self, pages: slice) -> tuple[Ints, Ints]:
        numbers = np.arange(pages.start, pages.stop)[:, None]
        group = self._first_page.searchsorted(numbers, side="right") - 1
        return group, (numbers - self._first_page[group]) * _PAGE + np.arange(_PAGE)

    def _sample(self, group: Ints, place: Ints) -> Ints:
        shuffled = permute(place, self._groups.sizes[group], self._keys[group])
        return self._groups.member(group, shuffled)

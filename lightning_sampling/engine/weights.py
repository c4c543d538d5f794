"""Draws in proportion to a weight for each sample, by systematic sampling."""

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, GuidedSearch, Ints, chunks, starts_of
from lightning_sampling.engine.shuffle import hashed, permute
from lightning_sampling.engine.strata import Strata

# Sums within a page are float32, which fills one cache line; sums of pages are float64.
_PAGE = 16


class WeightLine:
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

    def probabilities(self, group_shares: Floats, samples: int) -> Floats:
        """Each sample's share of all draws, given each group's."""
        density = group_shares / np.where(group_shares > 0, self._ends - self._starts, 1)
        group, place = np.broadcast_arrays(*self._places(slice(0, len(self._sums))))
        real = place < self._groups.sizes[group]
        shares = np.zeros(samples)
        lengths = np.diff(self._sums, prepend=0)[real]
        shares[self._sample(group[real], place[real])] = lengths * density[group[real]]
        return shares

    def _places(self, pages: slice) -> tuple[Ints, Ints]:
        numbers = np.arange(pages.start, pages.stop)[:, None]
        group = self._first_page.searchsorted(numbers, side="right") - 1
        return group, (numbers - self._first_page[group]) * _PAGE + np.arange(_PAGE)

    def _sample(self, group: Ints, place: Ints) -> Ints:
        shuffled = permute(place, self._groups.sizes[group], self._keys[group])
        return self._groups.member(group, shuffled)

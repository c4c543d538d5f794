"""Cut a sequence of draws into batches whose padded size stays within a budget."""

import math
from typing import NamedTuple, Self

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, chunks, starts_of
from lightning_sampling.errors import SamplingError


class Ragged(NamedTuple):
    """Batches of unequal sizes, laid end to end."""

    samples: Ints
    ends: Ints

    @classmethod
    def empty(cls, batches: int = 0) -> Self:
        return cls(np.zeros(0, np.int32), np.zeros(batches, np.int64))

    @property
    def sizes(self) -> Ints:
        return np.diff(self.ends, prepend=0)

    def between(self, start: int, stop: int | None = None) -> "Ragged":
        ends = self.ends[start:stop]
        first = int(self.ends[start - 1]) if start and len(ends) else 0
        return Ragged(self.samples[first : ends[-1] if len(ends) else first], ends - first)

    def then(self, other: "Ragged") -> "Ragged":
        ends = np.append(self.ends, other.ends + len(self.samples))
        return Ragged(np.append(self.samples, other.samples), ends)

    def reordered(self, order: Ints) -> "Ragged":
        sizes = self.sizes[order]
        places = np.repeat(self.ends[order] - sizes - starts_of(sizes), sizes)
        return Ragged(self.samples[places + np.arange(len(places))], sizes.cumsum())


class Budget(NamedTuple):
    """At most `tokens` on a device, where a batch holds about `samples` of these `lengths`."""

    lengths: Ints
    tokens: int
    samples: float

    @classmethod
    def of(cls, lengths: Ints, tokens: int) -> Self:
        if (longest := int(lengths.max())) > tokens:
            raise SamplingError(
                f"Sample {int(lengths.argmax())} has the length {longest:,}, which is over "
                f"max_tokens={tokens:,}, as {np.count_nonzero(lengths > tokens):,} are in all. "
                "Raise it, or shorten them."
            )
        total = sum(costs(lengths[part], tokens).sum() for part in chunks(len(lengths)))
        return cls(lengths, tokens, float(len(lengths) / total))


def costs(lengths: Ints, budget: int) -> Floats:
    """The part of a batch that each sample takes among others of its own length."""
    parts: Floats = 1 / (budget // lengths)
    return parts


def packed(draws: Ints, lengths: Ints, budget: int, batches: int) -> Ragged:
    """As long a head of `draws`, with these `lengths`, as fits into exactly so many batches.

    Cut from the longest down, draws need no fewer batches than their costs add up to, and no more
    than that plus 1 + ln(largest batch / smallest). The search lies between the two.
    """
    total = costs(lengths, budget).cumsum()
    most_lost = 1 + math.log((budget // lengths.min()) / (budget // lengths.max()))
    low, high = np.maximum(total.searchsorted([batches - most_lost, batches + 1e-9]), batches)
    # Sorting lengths with the position in their low bits is several times faster than argsort.
    order = (budget - lengths[:high].astype(np.int64)) << 32 | np.arange(high)
    order = np.sort(order) & 0xFFFFFFFF
    while high - low > low // 1000:
        middle = (low + high + 1) // 2
        fits = len(_cuts(lengths[order[order < middle]], budget)) <= batches
        low, high = (middle, high) if fits else (low, middle - 1)
    order = order[order < low]
    ends = _cuts(lengths[order], budget)
    while len(ends) < batches:  # Halve the batch with the most samples.
        sizes = np.diff(ends, prepend=0)
        ends.insert(at := int(sizes.argmax()), ends[at] - int(sizes[at]) // 2)
    return Ragged(draws[order].astype(np.int32), np.array(ends, np.int64))


def _cuts(falling: Ints, budget: int) -> list[int]:
    """Where batches end, if each takes as many as its first and longest allows."""
    ends, end, length = [], 0, falling.item
    while end < len(falling):
        ends.append(end := min(end + budget // length(end), len(falling)))
    return ends

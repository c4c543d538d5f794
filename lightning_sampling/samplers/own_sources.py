"""Many sources, where each rank opens only its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.plans import BatchPlan
from lightning_sampling.errors import SamplingError
from lightning_sampling.samplers.concat import ConcatSampler


class Portion(NamedTuple):
    """The part of a source, as fractions of it, that is one rank's."""

    source: int
    start: float
    stop: float

    def rows(self, size: int) -> range:
        start = min(round(self.start * size), max(size - 1, 0))
        return range(start, min(max(round(self.stop * size), start + 1), size))


def portions_of(weights: Floats, replicas: int, rank: int) -> list[Portion]:
    """Lay the sources' shares on a line, and cut it into equal parts.

    A source on a cut is split between its ranks, so that no share is favoured when the number
    of ranks does not divide the number of sources.

    >>> portions_of(np.ones(3), replicas=2, rank=1)
    [Portion(source=1, start=0.5, stop=1.0), Portion(source=2, start=0.0, stop=1.0)]
    """
    lengths = weights * (replicas / weights.sum())
    starts = lengths.cumsum() - lengths
    low, high = np.maximum(rank - starts, 0), np.minimum(rank + 1 - starts, lengths)
    return [
        Portion(
            int(source), *(round(float(edge[source] / lengths[source]), 12) for edge in (low, high))
        )
        for source in np.flatnonzero(high - low > 1e-9)
    ]


class OwnSourcesSampler(ConcatSampler):
    """Draws this rank's part of the mix `whole` from its `own` dataset, in step with the others.

    Indices mean something else on every rank, so the batches depend on the number of devices.
    """

    def __init__(self, own: Any, portions: list[Portion], whole: ConcatSampler) -> None:
        super().__init__(
            own,
            weights=[whole.weights[source] * (stop - start) for source, start, stop in portions],
            replacement=whole.replacement,
            shuffle=whole.shuffles_batches,
            repeat=whole.repeat,
            batch_size=whole.batch_size,
            steps_per_epoch=len(whole),
            seed=whole.seed if whole.seed_is_given else None,
            num_replicas=whole.num_replicas,
            rank=whole.rank,
        )
        self._settings = whole.settings() | {"samples": whole.size, "devices": self.num_replicas}
        self._numbers = np.array([portion.source for portion in portions])
        firsts = [each.rows(whole.strata.sizes[each.source]).start for each in portions]
        self._shifts = whole.strata.starts[self._numbers] + firsts - self.strata.starts
        self.size_of_all = whole.size
        del self._settings["source members"]

    def make_plan(self) -> BatchPlan:
        seed = self.key("rank", self.rank)
        return self._plan_for(replace(self.epoch_shape(), batch=self.batch_size, seed=seed))

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        return super().draw(epoch, steps, slots // self.num_replicas)

    def sources_of(self, indices: Ints) -> Ints:
        numbers: Ints = self._numbers[super().sources_of(indices)]
        return numbers

    def in_all_sources(self, indices: Ints) -> Ints:
        """Positions in the dataset that one process with every source would have."""
        positions: Ints = indices + self._shifts[super().sources_of(indices)]
        return positions

    def importance_weights(self, step: int, indices: Ints) -> Floats:
        part_of_data = self.size / self.size_of_all
        return super().importance_weights(step, indices) * float(part_of_data * self.num_replicas)

    def settings(self) -> dict[str, Any]:
        return self._settings

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if (devices := state["fingerprint"].get("devices", self.num_replicas)) != self.num_replicas:
            raise SamplingError(
                f"With per_rank=True, the sources were divided among {devices} devices, and the "
                f"run cannot resume on {self.num_replicas}. Use {devices} again."
            )
        super().load_state_dict(state)

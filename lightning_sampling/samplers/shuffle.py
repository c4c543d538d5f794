"""Natural frequencies."""

from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.strata import Arcs, Strata
from lightning_sampling.labels.finding import size_of
from lightning_sampling.samplers.base import BatchOptions, GlobalBatchSampler

_ONLY_STRATUM = np.zeros((1, 1), np.intp)


class ShuffleSampler(GlobalBatchSampler):
    """Every sample in turn. What whole batches leave over is drawn in the next epoch.

    >>> sorted(index for batch in ShuffleSampler(range(6), batch_size=2) for index in batch)
    [0, 1, 2, 3, 4, 5]
    """

    shuffles_batches = False  # Its slots are in random order already.

    def __init__(self, data: Any, **options: Unpack[BatchOptions]) -> None:
        super().__init__(size_of(data), **options)
        self.strata = Strata(np.array([self.size]))

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        draws = np.array([len(self) * self.global_batch_size])
        arcs = Arcs(self.strata, epoch * draws, draws, self.key("circle"), self.key("arcs", epoch))
        return arcs.pick(_ONLY_STRATUM, steps * self.global_batch_size + slots)

    def sample_probabilities(self) -> Floats:
        return np.full(self.size, 1 / self.size)

"""Natural frequencies."""

from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.plans import BatchPlan, OneStratumPlan
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Turns
from lightning_sampling.labels.finding import size_of
from lightning_sampling.samplers.learning import LearningSampler
from lightning_sampling.samplers.options import LearningOptions, with_columns


class ShuffleSampler(LearningSampler):
    """Every sample in turn. What whole batches leave over is drawn in the next epoch.

    >>> sorted(index for batch in ShuffleSampler(range(6), batch_size=2) for index in batch)
    [0, 1, 2, 3, 4, 5]
    """

    shuffles_batches = False  # Its slots are in random order already.

    def __init__(self, data: Any, **options: Unpack[LearningOptions]) -> None:
        size = size_of(data)
        super().__init__(Strata(np.array([size])), size, **with_columns(options, data))

    def make_plan(self) -> BatchPlan:
        shape = self.epoch_shape()
        return OneStratumPlan(Turns(self.strata, shape), shape)

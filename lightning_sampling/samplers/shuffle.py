"""Natural frequencies."""

from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.plans import BatchPlan, OneStratumPlan
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Laps, Stream, Turns
from lightning_sampling.labels.finding import size_of
from lightning_sampling.samplers.options import BatchOptions, with_columns
from lightning_sampling.samplers.planned import PlannedSampler


class ShuffleSampler(PlannedSampler):
    """Every sample in turn. What whole batches leave over is drawn in the next epoch.

    >>> sorted(index for batch in ShuffleSampler(range(6), batch_size=2) for index in batch)
    [0, 1, 2, 3, 4, 5]
    """

    shuffles_batches = False  # Its slots are in random order already.

    def __init__(self, data: Any, **options: Unpack[BatchOptions]) -> None:
        super().__init__(size_of(data), **with_columns(options, data))
        self.strata = Strata(np.array([self.size]))

    def make_plan(self) -> BatchPlan:
        shape = self.epoch_shape()
        return OneStratumPlan(Turns(self.strata, shape), shape)

    def endless_stream(self) -> tuple[Stream, Strata]:
        return Laps(self.strata, self.key("blocks")), self.strata

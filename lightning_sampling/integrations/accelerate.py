"""Tell Accelerate where an epoch ends, as its own loaders do."""

import sys
from collections.abc import Iterator
from typing import Any

from lightning_sampling.samplers.base import GlobalBatchSampler


def announcing_the_end(batches: Iterator[Any], sampler: GlobalBatchSampler) -> Iterator[Any]:
    """Or `accelerator.accumulate` would carry the last batches' gradients into the next epoch."""
    if (loaders := sys.modules.get("accelerate.data_loader")) is None:
        yield from batches
        return
    state = loaders.DataLoaderStateMixin()
    state.gradient_state = loaders.GradientState()
    state.begin()
    try:
        for batch in batches:
            state.end_of_dataloader = sampler.step == len(sampler)
            yield batch
    finally:
        state.end()

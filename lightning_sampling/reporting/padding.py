"""How much of the batches is padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Ints, starts_of
from lightning_sampling.samplers.base import GlobalBatchSampler


def tokens_of(sampler: GlobalBatchSampler, batches: Sequence[Ints] | Any) -> Ints:
    """The real and the padded tokens of some batches."""
    if sampler.lengths is None or not len(batches):
        return np.zeros(2, np.int64)
    sizes, lengths = np.array([*map(len, batches)]), sampler.lengths[np.concatenate(batches)]
    longest = np.maximum.reduceat(lengths, starts_of(sizes))
    return np.array([lengths.sum(dtype=np.int64), (longest * sizes).sum()])

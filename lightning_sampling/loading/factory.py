"""Build a sampler from its class, a `partial`, or any other callable."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import Subset

from lightning_sampling.engine.arrays import checksum
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.views import unwrapped
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.shuffle import ShuffleSampler

SamplerFactory = Callable[..., GlobalBatchSampler]


def build_sampler(factory: SamplerFactory | None, data: Any, **common: Any) -> GlobalBatchSampler:
    """Only the `common` keywords that have a value are passed, so the factory may set the rest."""
    factory = factory or ShuffleSampler
    if not callable(factory):
        raise SamplingError(
            f"sampler={factory!r} is not valid: use partial(RatioSampler, ratio=3)."
        )
    keywords = {name: value for name, value in common.items() if value is not None}
    sampler = factory(data, **keywords) if _needs_data(factory) else factory(**keywords)
    if not isinstance(sampler, GlobalBatchSampler):
        raise SamplingError(f"{type(sampler).__name__} must be a subclass of GlobalBatchSampler.")
    if isinstance(rows := unwrapped(data), Subset):  # Labels can miss another split.
        indices = np.asarray(rows.indices, np.int64)
        sampler.data_settings = {"the training split": f"checksum {checksum(indices)}"}
    return sampler


def _needs_data(factory: SamplerFactory) -> bool:
    """False for one that has its own, such as `partial(WeightedSampler, weights)`."""
    first = next(iter(inspect.signature(factory).parameters.values()))
    return first.kind < first.KEYWORD_ONLY and first.default is first.empty

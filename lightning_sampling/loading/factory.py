"""Build a sampler from its class, a `partial`, or any other callable."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch.utils.data import Subset

from lightning_sampling.engine.arrays import checksum
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.rows import following
from lightning_sampling.labels.views import unwrapped
from lightning_sampling.loading.naming import as_factory
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.shuffle import ShuffleSampler

SamplerFactory = Callable[..., GlobalBatchSampler]


def build_sampler(factory: Any, data: Any, /, **common: Any) -> GlobalBatchSampler:
    """Only the `common` keywords that have a value are passed, so the factory may set the rest."""
    factory = as_factory(factory) or ShuffleSampler
    if not callable(factory):
        raise SamplingError(
            f"sampler={factory!r} is not valid: use partial(RatioSampler, ratio=3), or "
            "{'name': 'RatioSampler', 'ratio': 3}."
        )
    parameters = inspect.signature(factory).parameters
    required = {name for name, found in parameters.items() if found.default is found.empty}
    keywords = {k: v for k, v in common.items() if v is not None or k in required}
    with following(data):
        sampler = factory(data, **keywords) if _needs_data(parameters) else factory(**keywords)
    if not isinstance(sampler, GlobalBatchSampler):
        raise SamplingError(f"{type(sampler).__name__} must be a subclass of GlobalBatchSampler.")
    if not isinstance(data, Mapping):  # Those are the lengths of sources.
        sampler.check_size(len(data))
    if isinstance(rows := unwrapped(data), Subset):
        # Two splits of sorted labels have the same labels, so the rows themselves are compared.
        indices = np.asarray(rows.indices, np.int64)
        sampler.data_settings = {"the training split": f"checksum {checksum(indices)}"}
    return sampler


def _needs_data(parameters: Mapping[str, inspect.Parameter]) -> bool:
    """False for a factory that has its own, such as `partial(WeightedSampler, weights)`."""
    first = next(iter(parameters.values()))
    is_positional = first.kind < first.KEYWORD_ONLY
    return is_positional and (first.default is first.empty or first.name in ("data", "dataset"))

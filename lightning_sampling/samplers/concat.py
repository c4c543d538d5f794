"""Sampling from many sources, after LoFTR (Sun et al., CVPR 2021)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any, Unpack

import numpy as np
from torch.utils.data import ConcatDataset, Dataset

from lightning_sampling.engine.arrays import Floats, Ints, checksum
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.plans import BatchPlan, RepeatedPlan, SourcesPlan
from lightning_sampling.engine.quotas import normalised
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Independent, Turns
from lightning_sampling.errors import (
    MissingColumnError,
    SamplingError,
    exactly_one,
    listing,
    number,
    whole_number,
)
from lightning_sampling.labels.encoding import weights_by_name
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.labels.views import unwrapped
from lightning_sampling.samplers.base import BatchOptions
from lightning_sampling.samplers.stratified import StratifiedSampler

PerSource = float | Sequence[float] | Mapping[Any, float]


class ConcatSampler(StratifiedSampler):
    """Mix the parts of a concatenated dataset. Give one of the first three options.

    Args:
        data: a `ConcatDataset`, its parts' lengths (a list, or a mapping by name), or a dataset
            whose `sources` attribute gives each sample's source.
        samples_per_subset: draws from each source an epoch: one number, a list or a mapping. The
            epoch is rounded up to whole batches, and the extra draws rotate over the sources.
        weights: each source's share of every batch, by position or by name.
        power: shares in proportion to `size ** power`.
        replacement: draw independently within a source, which gives up even coverage.
        shuffle: if false, an epoch goes through the sources in order.
        repeat: passes over the same draws in each epoch, each shuffled anew.

    >>> sampler = ConcatSampler([1000, 4], samples_per_subset=4, batch_size=2)
    >>> [sum(index >= 1000 for index in batch) for batch in sampler]
    [1, 1, 1, 1]
    """

    constant_shares = True

    def __init__(
        self,
        data: Any,
        samples_per_subset: PerSource | None = None,
        replacement: bool = False,
        shuffle: bool = True,
        repeat: int = 1,
        *,
        weights: PerSource | None = None,
        power: float | None = None,
        **options: Unpack[BatchOptions],
    ) -> None:
        self.names, strata = _sources(data)
        self.weights = _source_weights(self.names, strata.sizes, samples_per_subset, weights, power)
        if (empty := np.flatnonzero((strata.sizes == 0) & (self.weights > 0))).size:
            names = listing(self.names[index] for index in empty)
            raise SamplingError(f"The source {names} is empty. Remove it, or give it a share of 0.")
        super().__init__(strata, int(strata.sizes.sum()), **options)
        normalised(self.weights, len(strata), "ConcatSampler")  # Refuses shares that are all 0.
        self.replacement, self.shuffles_batches = bool(replacement), bool(shuffle)
        self.repeat, self.power = whole_number("repeat", repeat), power
        self.by_quota = samples_per_subset is not None and not options.get("steps_per_epoch")
        one_pass = (
            -(-int(self.weights.sum()) // self.global_batch_size) if self.by_quota else len(self)
        )
        self.set_default_steps(one_pass * self.repeat)
        if len(self) % self.repeat:
            raise SamplingError(
                f"steps_per_epoch={len(self)} must be a multiple of repeat={repeat}."
            )

    def shares(self, epoch: int) -> Floats:
        return self.weights

    def make_plan(self) -> BatchPlan:
        return self._plan_for(self.epoch_shape())

    def _plan_for(self, whole: Shape) -> BatchPlan:
        shape = replace(whole, steps=whole.steps // self.repeat)
        stream = (
            Independent(self.strata, shape.seed) if self.replacement else Turns(self.strata, shape)
        )
        passes = [
            SourcesPlan(stream, shape, self.weights, self.by_quota, self.shuffles_batches, number)
            for number in range(self.repeat)
        ]
        return passes[0] if self.repeat == 1 else RepeatedPlan(stream, passes, shape.steps)

    def settings(self) -> dict[str, Any]:
        return {
            "source sizes": checksum(self.strata.sizes),
            "source members": self.strata.members is not None and checksum(self.strata.members),
            "source shares": checksum(self.weights),
            "replacement": self.replacement,
            "shuffle": self.shuffles_batches,
            "repeat": self.repeat,
        }


def _source_weights(
    names: Sequence[str],
    sizes: Ints,
    samples_per_subset: PerSource | None,
    weights: PerSource | None,
    power: float | None,
) -> Floats:
    """One weight a source, from whichever of the three options was given."""
    exactly_one(samples_per_subset=samples_per_subset, weights=weights, power=power)
    if power is not None:
        return np.where(sizes > 0, (sizes / max(sizes.max(), 1)) ** number("power", power), 0)
    if weights is not None:
        return per_source("weights", weights, names)
    quota = per_source("samples_per_subset", samples_per_subset, names)
    if (quota % 1).any():
        raise SamplingError(f"samples_per_subset={samples_per_subset!r} must hold whole numbers.")
    return quota


def per_source(option: str, given: Any, names: Sequence[str]) -> Floats:
    if isinstance(given, Mapping):
        return weights_by_name(option, given, range(len(names)), names)
    values = [given] * len(names) if isinstance(given, Number | str) else list(given)
    if len(values) != len(names):
        raise SamplingError(f"{option} has {len(values)} values for {len(names)} sources.")
    return np.array([number(option, value) for value in values])


def _sources(data: Any) -> tuple[list[str], Strata]:
    data = unwrapped(data)
    if isinstance(data, ConcatDataset):
        sizes = np.diff(data.cumulative_sizes, prepend=0)
        return getattr(data, "names", list(map(str, range(len(sizes))))), Strata(sizes)
    if isinstance(data, Dataset):
        try:
            sources = find_labels(data, "sources")
        except MissingColumnError as error:
            raise SamplingError(f"ConcatSampler needs a ConcatDataset. Or: {error}") from error
        return sources.class_names, Strata.from_codes(sources.codes, len(sources.classes))
    lengths = data if isinstance(data, Mapping) else dict(enumerate(data))
    sizes = np.array(
        [whole_number("A length", size, least=0) for size in lengths.values()], np.int64
    )
    return list(map(str, lengths)), Strata(sizes)

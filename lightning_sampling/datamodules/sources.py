"""A DataModule over many named sources."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import Subset

from lightning_sampling.data.wrappers import ConcatDataset, LazyDataset
from lightning_sampling.datamodules.module import SamplingDataModule, build_if_callable
from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.integrations.lightning.ranks import gather_objects, rank_options
from lightning_sampling.samplers.base import device_batch_size, resolve_rank
from lightning_sampling.samplers.concat import ConcatSampler, PerSource, per_source, source_weights
from lightning_sampling.samplers.own_sources import OwnSourcesSampler, portions_of

_SHARES = ("samples_per_subset", "weights", "power")


class MultiSourceDataModule(SamplingDataModule):
    """Trains on a mix of sources.

    Args:
        sources: datasets, or callables that open them, by name.
        samples_per_subset, weights, power: the mix, as in `ConcatSampler`. For its other options,
            pass `sampler=partial(ConcatSampler, ...)` instead.
        lengths: each source's length, by name. Sources then open on first use.
        per_rank: each rank opens only its own sources. Shares and step counts stay right, but the
            batches depend on the number of devices, so a run cannot resume on another number.
        options: as in `SamplingDataModule`. `val` may map names to sets; `pool` scores them as one.
    """

    def __init__(
        self,
        sources: Mapping[str, Any] | Sequence[Any],
        val: Any = None,
        test: Any = None,
        predict: Any = None,
        *,
        samples_per_subset: PerSource | None = None,
        weights: PerSource | None = None,
        power: float | None = None,
        lengths: Mapping[str, int] | Sequence[int] | None = None,
        per_rank: bool = False,
        **options: Any,
    ) -> None:
        shares: dict[str, Any] = dict(
            zip(_SHARES, (samples_per_subset, weights, power), strict=True)
        )
        if given := {name: value for name, value in shares.items() if value is not None}:
            if options.get("sampler") is not None:
                raise SamplingError(f"Give {listing(given)} or sampler=..., not both.")
            options["sampler"] = partial(ConcatSampler, **given)
        super().__init__(None, val, test, predict, **options)
        self.sources = _by_name(sources)
        self._lengths = (
            None
            if lengths is None
            else per_source("lengths", lengths, list(self.sources)).astype(np.int64)
        )
        self.per_rank = per_rank
        self._opened_for: dict[str, Any] = {}
        if per_rank:
            if getattr(self.sampler_factory, "func", None) is not ConcatSampler:
                raise SamplingError(
                    f"per_rank=True needs one of {listing(_SHARES)}, or ConcatSampler."
                )
            self._mixing = dict(getattr(self.sampler_factory, "keywords", {}))

    def build_dataset(self, split: str) -> Any:
        if split != "train":
            return super().build_dataset(split)
        if self.per_rank:
            return self._open_own()
        return ConcatDataset({name: self._source(at) for at, name in enumerate(self.sources)})

    def setup(self, stage: str | None = None) -> None:
        if self.per_rank and self._opened_for != rank_options(self.trainer):
            self._datasets.pop("train", None)  # It was opened for another rank, or for a preview.
        super().setup(stage)

    def _source(self, position: int) -> Any:
        given = list(self.sources.values())[position]
        if self._lengths is None:
            return build_if_callable(given)
        return LazyDataset(partial(build_if_callable, given), int(self._lengths[position]))

    def _open_own(self) -> ConcatDataset:
        self._opened_for = rank_options(self.trainer)
        names, mixing = list(self.sources), self._mixing
        weights = source_weights(names, self._lengths, *(mixing.get(name) for name in _SHARES))
        replicas, rank = resolve_rank(**self._opened_for)
        portions = portions_of(weights, replicas, rank)
        own = {portion.source: self._source(portion.source) for portion in portions}
        sizes = np.zeros(len(names), np.int64)
        for found in gather_objects(self.trainer, {at: len(source) for at, source in own.items()}):
            sizes[list(found)] = list(found.values())
        if (empty := np.flatnonzero((sizes == 0) & (weights > 0))).size:
            raise SamplingError(
                f"The source {listing(names[at] for at in empty)} is empty: remove it."
            )
        own_weights = np.array([weights[at] * (stop - start) for at, start, stop in portions])
        self.sampler_factory = _OwnSamplerFactory(own_weights, sizes, weights, mixing)
        rows = {portion.source: portion.rows(len(own[portion.source])) for portion in portions}
        return ConcatDataset({names[at]: Subset(source, rows[at]) for at, source in own.items()})


@dataclass
class _OwnSamplerFactory:
    own_weights: Floats
    sizes: Ints
    weights: Floats
    mixing: Mapping[str, Any]

    def __call__(self, own: Any, **options: Any) -> OwnSourcesSampler:
        mixing = self.mixing
        options |= {name: mixing[name] for name in options.keys() & mixing.keys()}
        replicas, _ = resolve_rank(options["num_replicas"], options["rank"])
        each = device_batch_size(options["batch_size"], options["global_batch_size"], replicas)
        if mixing.get("samples_per_subset") is None:
            one_pass = max(1, int(self.sizes.sum()) // (each * replicas))
        else:
            one_pass = math.ceil(self.weights.sum() / (each * replicas))
        options["steps_per_epoch"] = mixing.get("steps_per_epoch") or one_pass * mixing.get(
            "repeat", 1
        )
        passed_on = {
            name: mixing[name] for name in mixing.keys() & {"replacement", "shuffle", "repeat"}
        }
        return OwnSourcesSampler(
            own, self.own_weights, self.sizes, self.weights, passed_on, **options
        )


def _by_name(values: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    pairs = values.items() if isinstance(values, Mapping) else enumerate(values)
    return {str(name): value for name, value in pairs}

"""A DataModule over many named sources."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import Subset

from lightning_sampling.data.wrappers import ConcatDataset, LazyDataset
from lightning_sampling.datamodules.module import SamplingDataModule, build_if_callable
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.schedules import ScheduleLike
from lightning_sampling.engine.stages import Stages
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.integrations.lightning.ranks import gather_objects
from lightning_sampling.integrations.lightning.trainers import rank_options
from lightning_sampling.loading.factory import build_sampler
from lightning_sampling.samplers.concat import ConcatSampler
from lightning_sampling.samplers.own_sources import OwnSourcesSampler, Portion, portions_of
from lightning_sampling.samplers.source_mix import PerSource, per_source

_SHARES = ("samples_per_subset", "weights", "power", "max_repeats")


class MultiSourceDataModule(SamplingDataModule):
    """Trains on a mix of sources.

    Args:
        sources: datasets, or callables that open them, by name.
        samples_per_subset, weights, power, max_repeats, adapt: the mix, as in `ConcatSampler`. For
            its other options, pass `sampler=partial(ConcatSampler, ...)` instead.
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
        weights: PerSource | Stages | None = None,
        power: ScheduleLike | None = None,
        max_repeats: float | None = None,
        adapt: float | None = None,
        lengths: Mapping[str, int] | Sequence[int] | None = None,
        per_rank: bool = False,
        **options: Any,
    ) -> None:
        shares: dict[str, Any] = dict(
            zip(
                (*_SHARES, "adapt"),
                (samples_per_subset, weights, power, max_repeats, adapt),
                strict=True,
            )
        )
        if given := {name: value for name, value in shares.items() if value is not None}:
            if options.get("sampler") is not None:
                raise SamplingError(
                    f"Give {listing(given)} or sampler=..., not both: put it in the partial."
                )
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
        self._mixing = self.sampler_factory

    def build_dataset(self, split: str) -> Any:
        if split != "train":
            return super().build_dataset(split)
        if self.per_rank:
            return self._open_own()
        return ConcatDataset({name: self._source(at, name) for at, name in enumerate(self.sources)})

    def setup(self, stage: str | None = None) -> None:
        if self.per_rank and self._opened_for != rank_options(self.trainer):
            self._datasets.pop("train", None)  # It was opened for another rank, or for a preview.
        super().setup(stage)

    def _source(self, position: int, name: str) -> Any:
        given = self.sources[name]
        if self._lengths is None:
            return build_if_callable(given)
        return LazyDataset(partial(build_if_callable, given), int(self._lengths[position]))

    def _open_own(self) -> ConcatDataset:
        self._opened_for, names = rank_options(self.trainer), list(self.sources)
        # Sources are divided by their shares, which only `power` needs sizes for.
        mix = self._whole_mix([1] * len(names) if self._lengths is None else self._lengths)
        if mix.power is not None and self._lengths is None:
            raise SamplingError(
                "power needs every source's size: give lengths=..., or use weights."
            )
        portions = portions_of(mix.weights, mix.num_replicas, mix.rank)
        own = {at: self._source(at, names[at]) for at, *_ in portions}
        ConcatDataset({names[at]: source for at, source in own.items()})  # Checks each of them.
        sizes = np.zeros(len(names), np.int64)
        for found in gather_objects(self.trainer, {at: len(source) for at, source in own.items()}):
            sizes[list(found)] = list(found.values())
        self._whole_mix(sizes)  # Refuses an empty source.
        self.sampler_factory = partial(self._own_sampler, portions, sizes)
        rows = {portion.source: portion.rows(len(own[portion.source])) for portion in portions}
        return ConcatDataset({names[at]: Subset(source, rows[at]) for at, source in own.items()})

    def _whole_mix(self, sizes: Any, **options: Any) -> ConcatSampler:
        """The sampler that one process with every source would have."""
        options = options or {**self._batch(), **self._opened_for}
        mix = build_sampler(self._mixing, dict(zip(self.sources, sizes, strict=True)), **options)
        if not isinstance(mix, ConcatSampler):
            raise SamplingError(f"per_rank=True needs one of {listing(_SHARES)}, or ConcatSampler.")
        needs_all = mix.tree or mix.lengths is not None or mix.learners
        if needs_all or mix.max_repeats or not mix.constant_shares:
            raise SamplingError(
                "per_rank=True divides the sources once, by fixed shares, and no rank sees all "
                "samples. Unset it to use schedules, max_repeats, within, bucket_by or feedback."
            )
        return mix

    def _own_sampler(
        self, portions: list[Portion], sizes: Ints, own: Any, **options: Any
    ) -> OwnSourcesSampler:
        return OwnSourcesSampler(own, portions, self._whole_mix(sizes, **options))


def _by_name(values: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    pairs = values.items() if isinstance(values, Mapping) else enumerate(values)
    return {str(name): value for name, value in pairs}

"""Sampling from many sources, after LoFTR (Sun et al., CVPR 2021)."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any, Unpack

import numpy as np
from torch.utils.data import ConcatDataset, Dataset

from lightning_sampling.engine.arrays import Floats, Ints, checksum
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.length import RunLength
from lightning_sampling.engine.plans import BatchPlan, RepeatedPlan, SourcesPlan
from lightning_sampling.engine.schedules import ScheduleLike, needs_length
from lightning_sampling.engine.stages import Stages, capping_factors
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Independent, Stream
from lightning_sampling.errors import (
    MissingColumnError,
    SamplingError,
    listing,
    positive_number,
    warn_about_data,
    whole_number,
)
from lightning_sampling.labels.encoding import Labels, encode
from lightning_sampling.labels.finding import find_labels, is_plain_values
from lightning_sampling.labels.views import unwrapped
from lightning_sampling.samplers.adapting import AdaptingSampler
from lightning_sampling.samplers.options import SourceOptions, with_columns
from lightning_sampling.samplers.source_mix import PerSource, SourceMix

_SAME_DRAWS = "each pass must make the same draws, in a new order"
_CLASHES = {
    ("shuffle=False", "bucket_by"): "regrouped batches come in a shuffled order",
    ("shuffle=False", "within"): "turns would undo the order",
    ("shuffle=False", "a schedule"): "an epoch in order has no mix in its batches",
    ("repeat", "a schedule"): _SAME_DRAWS,
    ("repeat", "within"): _SAME_DRAWS,
    ("repeat", "bucket_by"): _SAME_DRAWS,
    ("replacement", "within"): "independent draws take no turns",
    ("replacement", "max_tokens"): "a token budget takes a source's samples in turn",
    ("samples_per_subset", "max_repeats"): "a quota already says how often a source is seen",
    ("shuffle=False", "adapt"): "an epoch in order has no mix in its batches",
    ("repeat", "adapt"): _SAME_DRAWS,
    ("repeat", "focus"): _SAME_DRAWS,
    ("replacement", "adapt"): "shares that move take a source's samples in turn",
    ("replacement", "focus"): "independent draws take no turns",
    ("adapt", "max_repeats"): "the shares of the run are not known in advance",
    ("max_tokens", "max_repeats"): "the run's number of draws is not known in advance",
}


class ConcatSampler(AdaptingSampler):
    """Mix the parts of a concatenated dataset. Give one of the first three options.

    Args:
        data: a `ConcatDataset`, its parts' lengths (a list, or a mapping by name), or a dataset
            whose `sources` attribute gives each sample's source.
        samples_per_subset: draws from each source an epoch: one number, a list or a mapping. The
            epoch is rounded up to whole batches, and the extra draws rotate over the sources.
        weights: each source's share of every batch, by position or by name; or `Stages` of them.
        power: shares in proportion to `size ** power`. It may be a schedule, or `Stages`.
        max_repeats: no source is seen more often than this in the run; the rest share the surplus.
            Alone, it caps equal shares.
        epochs: the length of the run. The DataModule takes it from the Trainer.
        replacement: draw independently within a source, which gives up even coverage.
        shuffle: if false, an epoch goes through the sources in order.
        repeat: passes over the same draws in each epoch, each shuffled anew.

    >>> sampler = ConcatSampler([1000, 4], samples_per_subset=4, batch_size=2)
    >>> [sum(index >= 1000 for index in batch) for batch in sampler]
    [1, 1, 1, 1]
    """

    shared_options = SourceOptions
    _validation_advice = "Give val={source: dataset, ...}, or one set with a `sources` attribute."

    def __init__(
        self,
        data: Any,
        samples_per_subset: PerSource | None = None,
        replacement: bool = False,
        shuffle: bool = True,
        repeat: int = 1,
        *,
        weights: PerSource | Stages | None = None,
        power: ScheduleLike | None = None,
        max_repeats: float | None = None,
        epochs: int | None = None,
        **options: Unpack[SourceOptions],
    ) -> None:
        names, strata = _sources(data)
        starts_equal = max_repeats is not None or options.get("adapt")
        if starts_equal and samples_per_subset is None and weights is None:
            power = 0 if power is None else power
        self._mix = SourceMix(names, strata.sizes, samples_per_subset, weights, power)
        self.max_repeats = max_repeats and positive_number("max_repeats", max_repeats)
        self.constant_shares, self.stages = self._mix.is_constant, self._mix.stages
        super().__init__(strata, names, int(strata.sizes.sum()), **with_columns(options, data))
        self.replacement, self.shuffles_batches = bool(replacement), bool(shuffle)
        self.repeat, self.power = whole_number("repeat", repeat), power
        self.by_quota = samples_per_subset is not None and not options.get("steps_per_epoch")
        self._refuse_clashes(samples_per_subset is not None)
        self._caps: tuple[RunLength, Floats] | None = None
        if self.by_quota or self.repeat > 1:
            one_pass = -(-int(self.weights.sum()) // self.global_batch_size)
            self.set_default_steps((one_pass if self.by_quota else len(self)) * self.repeat)
        if len(self) % self.repeat:
            raise SamplingError(
                f"steps_per_epoch={len(self)} must be a multiple of repeat={repeat}."
            )
        self.epochs = None if epochs is None else whole_number("epochs", epochs)

    def _refuse_clashes(self, has_quotas: bool) -> None:
        in_use = {
            "shuffle=False": not self.shuffles_batches,
            "repeat": self.repeat > 1,
            "replacement": self.replacement,
            "samples_per_subset": has_quotas,
            "bucket_by": self.lengths is not None,
            "max_tokens": self.budget is not None,
            "within": self.tree is not None,
            "max_repeats": self.max_repeats is not None,
            "adapt": self.adapt > 0,
            "focus": self.focus > 0,
            "a schedule": not self.constant_shares,
        }
        for (one, other), reason in _CLASHES.items():
            if in_use[one] and in_use[other]:
                raise SamplingError(f"Give {one} or {other}, not both: {reason}.")

    @property
    def weights(self) -> Floats:
        """Those at the start of the run, before any cap."""
        return self._mix.at(0, self.epochs or 2)

    @property
    def follows_a_curve(self) -> bool:
        return self._mix.follows_a_curve

    def shares(self, epoch: int) -> Floats:
        weights = self._mix.at(epoch, self.epochs)
        return weights if self.max_repeats is None else weights * self._capping(self.max_repeats)

    def sources_of(self, indices: Ints) -> Ints:
        """Positions in `names`."""
        if self.strata.members is None:
            return self.strata.starts.searchsorted(indices, side="right") - 1
        return self.strata.codes[indices].astype(np.int64)

    def validation_labels(self, data: Any, name: str = "") -> Labels:
        """Each sample's source: the one that the set is named after, or else the set's own."""
        if is_plain_values(data):
            return find_labels(data)
        if name not in self.names and isinstance(data, Dataset):
            with suppress(SamplingError):
                names, strata = _sources(data)
                return encode(names).take(strata.codes)
        return Labels(np.zeros(len(data), np.uint8), [name or "a set with no name"])

    def report_validation(self, values: Any, labels: Any) -> None:
        super().report_validation(values, labels)
        if self.learners.shares_follow("validation"):
            unmatched = np.isnan(self.stratum_losses()) & (self.weights > 0)
            if names := [*compress(self.names, unmatched)]:
                warn_about_data(
                    f"The source {listing(names)} has had no validation loss, and counts as "
                    f"average. {self._validation_advice}"
                )

    def _capping(self, repeats: float) -> Floats:
        if self._caps is None or self._caps[0] != self.length:
            mixes, steps = zip(*self._mixes_of_run(), strict=True)
            draws, most = np.array(steps) * self.global_batch_size, repeats * self.strata.sizes
            most = np.floor(most + 1e-9)
            # A running count is off by under a sample for each level of the quotas' tree.
            spare = max(most.sum() - draws.sum(), 0) / len(most)
            margin = np.minimum(min(np.ceil(np.log2(len(most))) - 1, spare / 2), most / 2).clip(0)
            self._caps = self.length, capping_factors(np.array(mixes), draws, most - margin)
        return self._caps[1]

    def _mixes_of_run(self) -> Iterator[tuple[Floats, int]]:
        """The weights of each stretch of steps, and its length."""
        batches, total = self.length.span(len(self))
        if total is None:
            raise needs_length("max_repeats")
        if self.constant_shares:
            yield self.weights, total
        for epoch in range(0 if self.constant_shares else -(-total // batches)):
            end = min(batches, total - epoch * batches)
            for start, steps in self.timeline.stretches(epoch, 0, end):
                yield self._mix.at(self.timeline.moment(epoch, start), self.epochs), steps

    def begin_pass(self) -> Iterator[Ints]:
        batches = super().begin_pass()
        self._refuse_longer_run(self.length.progress(len(self), self.epoch, self.step) >= 1)
        return batches

    def _restore(self, state: Mapping[str, Any]) -> None:
        wanted = self.length.span(len(self))[1] or 0
        super()._restore(state)
        self._refuse_longer_run(wanted > (self.length.span(len(self))[1] or wanted))

    def _refuse_longer_run(self, is_longer: bool) -> None:
        if is_longer and self.max_repeats is not None:
            raise SamplingError(
                f"max_repeats was shared out over {self.length.span(len(self))[1]:,} steps, so a "
                "longer run could pass it. Give the full length from the start, or begin a new "
                "run from these weights."
            )

    def make_plan(self) -> BatchPlan:
        return self._plan_for(self.epoch_shape()) if self.constant_shares else super().make_plan()

    def make_stream(self, shape: Shape) -> Stream:
        return (
            Independent(self.strata, shape.seed) if self.replacement else super().make_stream(shape)
        )

    def _plan_for(self, whole: Shape) -> BatchPlan:
        shape = replace(whole, steps=whole.steps // self.repeat)
        stream, weights = self.make_stream(shape), self.shares(0)
        passes = [
            SourcesPlan(stream, shape, weights, self.by_quota, self.shuffles_batches, number)
            for number in range(self.repeat)
        ]
        return passes[0] if self.repeat == 1 else RepeatedPlan(stream, passes, shape.steps)

    def settings(self) -> dict[str, Any]:
        return {
            "source sizes": checksum(self.strata.sizes),
            "source members": self.strata.members is not None and checksum(self.strata.members),
            "source shares": str(self._mix),
            "replacement": self.replacement,
            "shuffle": self.shuffles_batches,
            "repeat": self.repeat,
            "max_repeats": self.max_repeats,
        }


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

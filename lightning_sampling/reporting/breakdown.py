"""The classes or sources by which a sampler's draws are reported."""

from collections.abc import Mapping, MutableSequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from torch.utils.data import ConcatDataset

from lightning_sampling.engine.arrays import Array, Floats, Ints, count_codes
from lightning_sampling.engine.strata import Strata
from lightning_sampling.errors import ContinuousLabelsError, MissingColumnError, SamplingError
from lightning_sampling.labels.density import ranges_of
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_labels, find_multilabels, find_numbers
from lightning_sampling.labels.views import unwrapped
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.classes import ClassSampler
from lightning_sampling.samplers.concat import ConcatSampler
from lightning_sampling.samplers.learning import LearningSampler
from lightning_sampling.samplers.weighted import WeightedSampler


@dataclass(frozen=True)
class Breakdown:
    """Sample `rows[i]` counts towards `labels[i]`. Without `rows`, sample i does."""

    kind: str
    labels: Labels
    rows: Ints | None = None
    _classes_by_stratum: dict[Strata, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, sampler: GlobalBatchSampler, data: Any) -> Self:
        """By source where sources are mixed, which opens none of them; otherwise by class."""
        if isinstance(sampler, ConcatSampler) and _names_sources(data, sampler.size):
            present = np.flatnonzero(sampler.strata.sizes)
            codes = np.repeat(
                np.arange(len(present), dtype=np.int32), sampler.strata.sizes[present]
            )
            return cls("source", Labels(codes, [sampler.names[source] for source in present]))
        if isinstance(sampler, WeightedSampler) and sampler.ranges is not None:
            return cls("range", sampler.ranges)
        try:
            return cls.by_class(data)
        except ContinuousLabelsError:
            return cls("range", ranges_of(find_numbers(data)))
        except SamplingError:  # The set has no labels, and its sampler needed none.
            return cls("class", Labels(np.zeros(sampler.size, np.uint8), ["all"]))

    @classmethod
    def by_class(cls, data: Any) -> Self:
        try:
            return cls("class", find_labels(data))
        except (MissingColumnError, ContinuousLabelsError):
            raise
        except SamplingError:
            pairs = find_multilabels(data, ignore=())
            return cls("class", pairs.tags, pairs.rows)

    def totals(self, per_sample: Array) -> Array:
        values = per_sample if self.rows is None else per_sample[self.rows]
        return count_codes(self.labels.codes, len(self.labels.classes), values)

    def is_sampled_by(self, sampler: GlobalBatchSampler) -> bool:
        """Whether the sampler's own classes are these."""
        return getattr(sampler, "labels_fingerprint", None) == self.labels.fingerprint

    def target_shares(self, sampler: GlobalBatchSampler, step: int) -> Floats:
        """The share of draws that belongs to each class, in a step of this epoch."""
        if isinstance(sampler, ClassSampler) and self.is_sampled_by(sampler):
            return sampler.batch_probabilities(step)
        if isinstance(sampler, LearningSampler) and sampler.feedback is not None:
            # Its shares move every few steps, which must not cost a pass over the samples.
            if sampler.strata not in self._classes_by_stratum:
                self._classes_by_stratum[sampler.strata] = self._mixing(sampler)
            shares: Floats = (
                sampler.plan.shares(sampler.epoch, step) @ self._classes_by_stratum[sampler.strata]
            )
            return shares
        return self.totals(sampler.draw_probabilities(step, slice(None)))

    def _mixing(self, sampler: LearningSampler) -> Any:
        """The chance that a draw for each stratum counts towards each class, as a sparse matrix."""
        from scipy.sparse import csr_array

        strata, size, codes = sampler.strata, sampler.size, self.labels.codes
        if self.kind == "source":
            present = np.flatnonzero(strata.sizes)
            return csr_array(
                (np.ones(len(present)), (present, np.arange(len(present)))),
                (len(strata), len(present)),
            )
        members = np.arange(size) if strata.members is None else strata.members
        if sampler.tree is None:
            chances: Floats = np.repeat(1 / np.maximum(strata.sizes, 1), strata.sizes)
        else:
            chances = sampler.plan.stream.probability(np.ones(len(strata)), members)
        samples = csr_array(
            (chances, members, np.append(strata.starts, len(members))), (len(strata), size)
        )
        rows = np.arange(size) if self.rows is None else self.rows
        return samples @ csr_array(
            (np.ones(len(codes)), (rows, codes)), (size, len(self.labels.classes))
        )


def _names_sources(data: Any, samples: int) -> bool:
    """Whether the data are sources laid end to end, or their lengths."""
    are_lengths = isinstance(data, MutableSequence | tuple | Mapping) and len(data) != samples
    return are_lengths or isinstance(unwrapped(data), ConcatDataset)


def spread_by_size(counts: Ints, most: int) -> Ints:
    """Positions from the largest count to the smallest, thinned evenly to at most `most`."""
    order = np.argsort(-counts, kind="stable")
    return order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(np.intp)]

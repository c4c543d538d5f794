"""Repeat-factor sampling, from Gupta et al., "LVIS" (CVPR 2019)."""

from collections.abc import Collection
from typing import Any, Unpack

from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import repeat_factors
from lightning_sampling.samplers.options import BatchOptions, with_columns
from lightning_sampling.samplers.weighted import WeightedSampler, resolve_groups


class RepeatFactorSampler(WeightedSampler):
    """Repeat the samples that contain a rare class. An epoch is as long as the factors' sum.

    Args:
        data: a dataset, a list of labels for each sample, or a multi-hot matrix.
        threshold: a class in a share f of the samples has the factor `sqrt(threshold / f)`, or 1.
        rounding: `"stochastic"` is right on average; `"ceil"` rounds up, as MMDetection does.
        unlabelled: `"keep"` gives such samples the factor 1; `"class"` counts them as a class.
        groups: a group for each sample, or True for the dataset's, to keep batches to one group.
    """

    weights_are_counts = True

    def __init__(
        self,
        data: Any,
        threshold: float,
        rounding: str = "stochastic",
        unlabelled: str = "keep",
        groups: Any = None,
        ignore: Collection[Any] | None = None,
        **options: Unpack[BatchOptions],
    ) -> None:
        factors = repeat_factors(find_multilabels(data, ignore), threshold, rounding, unlabelled)
        found = resolve_groups(groups, data, len(factors))
        super().__init__(factors, groups=found, **with_columns(options, data))

"""Repeat-factor sampling, from Gupta et al., "LVIS" (CVPR 2019)."""

from collections.abc import Collection
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats, checksum, count_codes
from lightning_sampling.engine.strata import Strata
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import MultiLabels, repeat_factors
from lightning_sampling.samplers.multilabel import MultiLabelSampler
from lightning_sampling.samplers.options import MultiLabelOptions, with_columns
from lightning_sampling.samplers.weighted import resolve_groups


class RepeatFactorSampler(MultiLabelSampler):
    """Repeat the samples that contain a rare class. An epoch is as long as the factors' sum.

    Args:
        data: a dataset, a list of labels for each sample, or a multi-hot matrix.
        threshold: a class in a share f of the samples has the factor `sqrt(threshold / f)`, or 1.
        rounding: `"stochastic"` is right on average; `"ceil"` rounds up, as MMDetection does.
        unlabelled: `"keep"` gives such samples the factor 1; `"class"` counts them as a class.
        groups: a group for each sample, or True for the dataset's, to keep batches to one group.
    """

    def __init__(
        self,
        data: Any,
        threshold: float,
        rounding: str = "stochastic",
        unlabelled: str = "keep",
        groups: Any = None,
        ignore: Collection[Any] | None = None,
        **options: Unpack[MultiLabelOptions],
    ) -> None:
        labels = find_multilabels(data, ignore)
        factors = repeat_factors(labels, threshold, rounding, unlabelled)
        found, options = resolve_groups(groups, data, len(labels)), with_columns(options, data)
        self._settings = {
            "weights": checksum(factors),
            "groups": None if found is None else found.fingerprint,
            "replacement": False,
        }
        if options.get("adapt") or options.get("focus"):
            strata, names = _by_rarest_label(labels)
            self._totals = count_codes(strata.codes, len(strata), factors)
            super().__init__(labels, strata, names, None, found, **options)
            self.set_default_steps(int(self._totals.sum() / self.global_batch_size + 1e-9))
        else:
            whole, self._totals = Strata(np.array([len(labels)])), np.ones(1)
            super().__init__(labels, whole, ["0"], factors, found, **options)
            self.shuffles_batches = False  # Its slots are in random order already.

    def shares(self, epoch: int) -> Floats:
        return self._totals

    def settings(self) -> dict[str, Any]:
        return self._settings


def _by_rarest_label(labels: MultiLabels) -> tuple[Strata, list[str]]:
    """That label decides a sample's factor, so a stratum's members can simply take turns."""
    codes, names = labels.strata().codes, labels.tags.class_names
    names = [*names, "no label"] if codes.max() == len(names) else names
    return Strata.from_codes(codes, len(names)), names

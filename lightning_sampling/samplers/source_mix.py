"""A weight for each source, from whichever option gives it."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints, checksum
from lightning_sampling.engine.quotas import normalised
from lightning_sampling.engine.schedules import Schedule, ScheduleLike, staged_value
from lightning_sampling.engine.stages import Stages
from lightning_sampling.errors import SamplingError, exactly_one, listing, number
from lightning_sampling.labels.encoding import weights_by_name

PerSource = float | Sequence[float] | Mapping[Any, float]


class SourceMix:
    """The arguments are those of `ConcatSampler`."""

    def __init__(
        self,
        names: Sequence[str],
        sizes: Ints,
        samples_per_subset: PerSource | None,
        weights: PerSource | Stages | None,
        power: ScheduleLike | None,
    ) -> None:
        exactly_one(samples_per_subset=samples_per_subset, weights=weights, power=power)
        self._names, self._sizes = names, sizes
        self._power = None if power is None else Schedule("power", power)
        self._weights = Stages({0: sizes})
        if isinstance(weights, Stages):  # They are blended as shares.
            self._weights = weights.map(lambda given: _shares(self._read("weights", given)))
        elif weights is not None:
            self._weights = Stages({0: self._read("weights", weights)})
        elif samples_per_subset is not None:
            self._weights = Stages({0: self._read("samples_per_subset", samples_per_subset)})
            if (self._weights.values[0] % 1).any():
                raise SamplingError(
                    f"samples_per_subset={samples_per_subset!r} must hold whole numbers."
                )
        power_stages = self._power and self._power.stages
        self.stages = [s for s in (self._weights, power_stages) if s and len(s.values) > 1]
        self.is_constant = self._power.is_constant if self._power else not self.stages
        self.follows_a_curve = self._power is not None and self._power.spans_the_run

    def at(self, epoch: int, epochs: int | None) -> Floats:
        if self._power is None:
            weights: Floats = staged_value(self._weights, epoch, epochs)
            return weights
        relative = self._sizes / self._sizes.max(initial=1)
        return np.where(self._sizes > 0, relative ** self._power.at(epoch, epochs), 0)

    def __str__(self) -> str:
        if self.is_constant:
            return checksum(self.at(0, None))
        return repr(self._weights.map(checksum)) if self._power is None else f"power {self._power}"

    def _read(self, option: str, given: Any) -> Floats:
        weights = per_source(option, given, self._names)
        if (empty := np.flatnonzero((self._sizes == 0) & (weights > 0))).size:
            names = listing(self._names[index] for index in empty.tolist())
            raise SamplingError(f"The source {names} is empty. Remove it, or give it a share of 0.")
        _shares(weights)  # Refuses shares that are all 0.
        return weights


def _shares(weights: Floats) -> Floats:
    return normalised(weights, len(weights), "ConcatSampler")


def per_source(option: str, given: Any, names: Sequence[str]) -> Floats:
    if isinstance(given, Mapping):
        return weights_by_name(option, given, range(len(names)), names)
    values = [given] * len(names) if isinstance(given, Number | str | Stages) else list(given)
    if len(values) != len(names):
        raise SamplingError(f"{option} has {len(values)} values for {len(names)} sources.")
    return np.array([number(option, value) for value in values])

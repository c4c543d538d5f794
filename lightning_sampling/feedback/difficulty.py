"""How hard the model finds each stratum: the feedback of `ClassPrioritySampler` and of `adapt`."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, count_codes, stable_order
from lightning_sampling.engine.strata import Strata
from lightning_sampling.feedback.protocol import Feedback, Losses

# Difficulties are multiples of 2**-24: float32 holds them, and float64 sums of them never round.
_GRID = 2.0**24
_LEAST = 1e-3
# About how many steps make up the recent losses that a relative signal compares with.
_MEMORY = 20
SIGNALS = ("relative", "score", "loss", "entropy")


class RecentScale:
    """Measures losses against recent ones, so that their unit does not matter."""

    def __init__(self) -> None:
        self.recent_floor = 0.0
        self.recent_log_scale: float | None = None

    def relative(self, losses: Losses, memory: int = _MEMORY) -> Floats:
        """As multiples of the recent mean, measured from 0 or, if lower, from the recent least."""
        counts = np.bincount(losses.batches)
        counts = counts[counts > 0]
        starts = counts.cumsum() - counts
        means = np.add.reduceat(losses.values, starts) / counts
        floors = np.minimum(np.minimum.reduceat(losses.values, starts), 0)
        recent = np.array([*map(partial(self._remember, memory), floors.tolist(), means.tolist())])
        floor, scale = recent.repeat(counts, axis=0).T
        with np.errstate(over="ignore"):  # After losses of 0, any other is as hard as can be.
            relative: Floats = (losses.values - floor) / scale
        return relative

    def _remember(self, memory: int, floor: float, mean: float) -> tuple[float, float]:
        """Averaging logarithms keeps one enormous loss from setting the scale for long."""
        log_scale = self.recent_log_scale
        rate = 1 if log_scale is None else 1 / memory
        self.recent_floor += rate * (floor - self.recent_floor)
        if 0 < (height := mean - self.recent_floor) < math.inf:
            self.recent_log_scale = (1 - rate) * (log_scale or 0) + rate * math.log(height)
        return self.recent_floor, math.exp(self.recent_log_scale or 0)


class Difficulty(RecentScale, Feedback):
    """A difficulty for each stratum, at first 1. It is from 0 to 1, unless the signal is "raw"."""

    def __init__(self, strata: Strata, signal: str, cap: float = 1) -> None:
        super().__init__()
        self._strata, self._signal, self._cap = strata, signal, cap
        if signal == "entropy":
            self.output = "per_sample_entropy"
        self.epoch_mean = 1.0
        """The mean over all samples when the epoch began."""

    @abstractmethod
    def means(self) -> Floats: ...

    @abstractmethod
    def observe_steps(self, losses: Losses) -> None: ...

    def observe(self, losses: Losses) -> None:
        self.observe_steps(losses)

    def weights(self) -> Floats:
        return np.maximum(self.means(), _LEAST)

    def start_epoch(self) -> None:
        sizes = self._strata.sizes
        self.epoch_mean = float(np.sum(sizes / sizes.sum() * self.weights()))

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def difficulty_of(self, losses: Losses) -> Floats:
        if self._signal == "raw":
            return losses.values
        if self._signal in ("loss", "entropy"):
            return (losses.values / self._cap).clip(0, 1)
        memory = 1 if self.source == "validation" else _MEMORY
        values = losses.values if self._signal == "score" else self.relative(losses, memory)
        return -np.expm1(-np.maximum(values, 0))


class ValidationDifficulty(Difficulty):
    """Each stratum's mean in the latest validation that held it. One that none has held, as under
    `limit_val_batches`, counts as average."""

    source = "validation"

    def __init__(self, strata: Strata, signal: str, cap: float = 1) -> None:
        super().__init__(strata, signal, cap)
        self.validated: Floats = np.ones(len(strata))
        self.is_measured = np.zeros(len(strata), bool)

    def means(self) -> Floats:
        known = self.validated[self.is_measured]
        return np.where(self.is_measured, self.validated, known.mean() if known.size else 1)

    def observe_steps(self, losses: Losses) -> None:
        shape = int(losses.batches[-1]) + 1, len(self._strata)
        cells = losses.batches * shape[1] + losses.strata
        counts, sums = (
            np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
            for weights in (None, self.difficulty_of(losses))
        )
        self.is_measured = self.is_measured | counts.any(axis=0)
        for batch in np.flatnonzero(counts.any(axis=1)):
            self._update(counts[batch], sums[batch])

    def _update(self, counts: Array, sums: Array) -> None:
        self.validated = np.divide(sums, counts, out=self.validated.copy(), where=counts > 0)


class RecentDifficulty(ValidationDifficulty):
    """Each stratum's mean over recent training steps. It keeps nothing for single samples."""

    source = "train"

    def __init__(self, strata: Strata, signal: str) -> None:
        super().__init__(strata, signal)
        self.counts: Floats = np.zeros(len(strata))

    def _update(self, counts: Array, sums: Array) -> None:
        """Earlier values count for less with each step."""
        earlier = self.counts * (1 - 1 / _MEMORY)
        self.counts = counts + earlier
        super()._update(self.counts * (counts > 0), sums + earlier * self.validated)


class TrainingDifficulty(Difficulty):
    """The mean of a difficulty that each sample keeps."""

    def __init__(self, strata: Strata, signal: str, cap: float, momentum: float) -> None:
        super().__init__(strata, signal, cap)
        self._momentum, self._codes = momentum, strata.codes
        self._sums = strata.sizes.astype(np.float64)
        self.of_samples = np.ones(len(self._codes), np.float32)
        self.velocities = np.zeros(len(self._codes) if momentum else 0, np.float32)

    def means(self) -> Floats:
        return self._sums / self._strata.sizes

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._sums = count_codes(self._codes, len(self._sums), self.of_samples)

    def observe_steps(self, losses: Losses) -> None:
        """A sample that is twice in one batch is averaged, and moved once."""
        order = stable_order(losses.indices)
        samples, batches = losses.indices.take(order), losses.batches.take(order)
        means = self.difficulty_of(losses).take(order)
        last, distinct = np.ones((2, len(samples)), bool)
        last[:-1] = samples[1:] != samples[:-1]
        distinct[:-1] = last[:-1] | (batches[1:] != batches[:-1])
        if not distinct.all():
            owner = distinct.cumsum() - distinct
            means = np.bincount(owner, means) / np.bincount(owner)
            samples, batches, last = samples[distinct], batches[distinct], last[distinct]
        if not self._momentum:
            self._set(samples[last], means[last])
            return
        for batch in np.unique(batches):
            self._accelerate(samples[batches == batch], means[batches == batch])

    def _accelerate(self, samples: Ints, difficulties: Floats) -> None:
        current = self.of_samples.take(samples)
        pull = (1 - self._momentum) * (difficulties - current)
        self.velocities[samples] = velocities = self._momentum * self.velocities[samples] + pull
        self._set(samples, np.clip(current + velocities, 0, 1))

    def _set(self, samples: Ints, difficulties: Floats) -> None:
        rounded = np.rint(difficulties * _GRID) / _GRID
        np.add.at(self._sums, self._codes.take(samples), rounded - self.of_samples.take(samples))
        self.of_samples[samples] = rounded

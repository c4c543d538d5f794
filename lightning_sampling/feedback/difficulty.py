"""How hard the model finds each sample, and each class on average."""

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, count_codes, stable_order
from lightning_sampling.labels.encoding import Labels

# Difficulties are multiples of 2**-24: float32 holds them, and float64 sums of them never round.
_GRID = 2.0**24


def to_difficulty(values: Floats, signal: str, cap: float) -> Floats:
    """Map reported values into [0, 1]."""
    scaled: Floats = -np.expm1(-np.maximum(values, 0)) if signal == "score" else values / cap
    return scaled.clip(0, 1)


class SampleDifficulty:
    """A difficulty for each sample, at first 1, with running sums for each class."""

    def __init__(self, labels: Labels, momentum: float) -> None:
        self._labels, self._momentum = labels, momentum
        self.weights = np.ones(len(labels), np.float32)
        self.velocities = np.zeros(len(labels) if momentum else 0, np.float32)
        self._sums = labels.counts.astype(np.float64)

    def class_means(self) -> Floats:
        return self._sums / self._labels.counts

    def restore(self, weights: Array, velocities: Array) -> None:
        self.weights, self.velocities = weights.copy(), velocities.copy()
        self._sums = count_codes(self._labels.codes, len(self._sums), self.weights)

    def update(self, samples: Ints, difficulties: Floats, batches: Ints) -> None:
        """Apply consecutive batches. A sample twice in one batch is averaged and moved once."""
        if not len(samples):
            return
        order = stable_order(samples)
        samples, batches, means = samples.take(order), batches.take(order), difficulties.take(order)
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
        weights = self.weights.take(samples)
        pull = (1 - self._momentum) * (difficulties - weights)
        self.velocities[samples] = velocities = self._momentum * self.velocities[samples] + pull
        self._set(samples, np.clip(weights + velocities, 0, 1))

    def _set(self, samples: Ints, weights: Floats) -> None:
        weights = np.rint(weights * _GRID) / _GRID
        np.add.at(
            self._sums, self._labels.codes.take(samples), weights - self.weights.take(samples)
        )
        self.weights[samples] = weights

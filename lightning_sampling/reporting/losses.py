"""The mean loss of each class or source."""

from typing import Any

import numpy as np
import torch

from lightning_sampling.engine.arrays import Floats, Ints, starts_of
from lightning_sampling.reporting.breakdown import Breakdown

_STEPS_ON_DEVICE = 256


class LossTotals:
    """One rank's sums for an epoch. Losses wait on their device, so that a step does not."""

    def __init__(self) -> None:
        self._epoch, self._totals = -1, np.zeros((2, 0))
        self._waiting: list[tuple[Ints, torch.Tensor]] = []

    def add(self, epoch: int, breakdown: Breakdown, indices: Ints, losses: torch.Tensor) -> None:
        if epoch != self._epoch:
            self._epoch, self._waiting = epoch, []
            self._totals = np.zeros((2, len(breakdown.labels.classes)))
        self._breakdown = breakdown
        self._waiting.append((indices, losses))
        if len(self._waiting) == _STEPS_ON_DEVICE:
            self.totals(epoch)

    def totals(self, epoch: int) -> Floats | None:
        """For each class, the sum of its finite losses and their number."""
        if self._waiting:
            indices = np.concatenate([indices for indices, _ in self._waiting])
            values = torch.cat([losses for _, losses in self._waiting]).cpu().numpy()
            self._waiting = []
            indices, values = indices[np.isfinite(values)], values[np.isfinite(values)]
            if (rows := self._breakdown.rows) is not None:  # It counts towards each of its labels.
                first = rows.searchsorted(indices)
                counts = rows.searchsorted(indices, side="right") - first
                indices = np.repeat(first - starts_of(counts), counts) + np.arange(counts.sum())
                values = values.repeat(counts)
            codes = self._breakdown.labels.codes[indices]
            np.add.at(self._totals[0], codes, values.astype(np.float64))
            np.add.at(self._totals[1], codes, 1.0)
        return self._totals if epoch == self._epoch else None

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._epoch, "totals": torch.tensor(self.totals(self._epoch))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch, self._totals = state["epoch"], state["totals"].numpy(force=True).copy()


def mean_losses(ranks: list[Floats | None]) -> Floats | None:
    """NaN for a class that had none. None if no rank has any, or they have other classes."""
    found = [totals for totals in ranks if totals is not None]
    if len({totals.shape for totals in found}) != 1:
        return None
    sums, counts = np.sum(found, axis=0)
    means: Floats = sums / np.where(counts > 0, counts, np.nan)
    return means

"""Each sample's losses over a run, in summary."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from lightning_sampling.engine.arrays import Floats, Ints, chunks
from lightning_sampling.errors import SamplingError, whole_number
from lightning_sampling.samplers.state import from_stored, to_stored

LOSSES_KEY = "lightning_sampling_losses"


class SampleLosses:
    """`count`, `mean` and `last` have a value for each training sample. It takes 10 bytes each.

    >>> losses = SampleLosses(4)
    >>> losses.add(np.array([0, 2, 2, 3]), np.array([1.0, 5.0, 3.0, np.nan]))
    >>> losses.hardest().tolist(), losses.mean.tolist(), losses.last.tolist()
    ([2, 0], [1.0, nan, 4.0, nan], [1.0, nan, 3.0, nan])
    """

    def __init__(self, size: int) -> None:
        self.count: Ints = np.zeros(size, np.int32)
        """How many finite losses a sample has had."""
        self._total: Floats = np.zeros(size, np.float32)
        self._last: Ints = np.zeros(size, np.int16)  # The upper half of a float32.

    @classmethod
    def from_checkpoint(cls, path: str | Path, loader: object = "") -> Self:
        """What a `SampleHistory` had gathered when a Trainer saved this checkpoint."""
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if (saved := checkpoint.get(LOSSES_KEY, {}).get(str(loader))) is None:
            raise SamplingError(f"{path} has no losses: train with callbacks=[SampleHistory()].")
        (losses := cls(0)).load_state_dict(saved["losses"])
        return losses

    def __len__(self) -> int:
        return len(self.count)

    def add(self, indices: Ints, values: Floats) -> None:
        """In the order in which they were trained on. NaN and infinite values are left out."""
        finite = np.isfinite(values := values.astype(np.float32, copy=False))
        indices, values = indices[finite], values[finite]
        np.add.at(self.count, indices, np.int32(1))
        np.add.at(self._total, indices, values)
        self._last.put(indices, (values.view(np.int32) + 0x8000) >> 16)

    @property
    def mean(self) -> Floats:
        """NaN for a sample that has had no loss."""
        return self._mean(slice(None))

    @property
    def last(self) -> Floats:
        """The latest loss, to two or three digits."""
        values = (self._last.astype(np.int32) << 16).view(np.float32)
        return np.where(self.count > 0, values, np.float32("nan"))

    def hardest(self, most: int | None = None) -> Ints:
        """The samples that have had a loss, from the highest mean down.

        A model learns a wrong label late, if at all, so the mean still shows it when `last` is low.
        """
        most = len(self) if most is None else whole_number("most", most)
        kept: Ints = np.zeros(0, np.int64)
        for part in chunks(len(self), max(1 << 20, most)):
            kept = np.concatenate([kept, np.flatnonzero(self.count[part]) + part.start])
            if len(kept) > most:
                kept = kept[(means := self._mean(kept)) >= np.partition(means, -most)[-most]]
            kept = kept[np.argsort(-self._mean(kept), kind="stable")[:most]]
        return kept

    def renumber(self, rows: Ints) -> None:
        """Follow a changed dataset. `rows` has each sample's old position, or -1."""
        for name, values in vars(self).items():
            setattr(self, name, np.where(rows < 0, 0, values[rows]))

    def state_dict(self) -> dict[str, Any]:
        return dict(to_stored({"count": self.count, "total": self._total, "last": self._last}))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.count, self._total, self._last = (
            from_stored(state[name]) for name in ("count", "total", "last")
        )

    def _mean(self, rows: Ints | slice) -> Floats:
        with np.errstate(invalid="ignore"):
            mean: Floats = np.divide(self._total[rows], self.count[rows], dtype=np.float32)
        return mean

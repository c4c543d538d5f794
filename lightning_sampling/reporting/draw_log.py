"""Which samples were in each step, on disk."""

import os
import shutil
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, checksum
from lightning_sampling.errors import SamplingError, whole_number

# A record for each draw, and one for each batch, which says where its draws end.
_DRAWS, _BATCHES = "draws.bin", "batches.bin"
_RECORDS = {
    _DRAWS: np.dtype([("index", "<i4"), ("loss", "<f4")]),
    _BATCHES: np.dtype([("step", "<i8"), ("end", "<i8")]),
}


class Draws(NamedTuple):
    """Positions in the training set, rank after rank, and their losses: NaN if none came."""

    indices: Ints
    losses: Floats


class DrawLog:
    """The folder that a `SampleHistory` writes. It can be read during the run, too."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def __len__(self) -> int:
        """The number of batches."""
        return len(self._read(_BATCHES))

    def step(self, number: int) -> Draws:
        """All ranks' draws in a step, as the loggers count it. It may hold several batches."""
        whole_number("step", number, least=0)
        if not len(batches := self._read(_BATCHES)):
            raise SamplingError(f"{self.folder} has no draws: give a SampleHistory's folder.")
        steps = batches["step"]
        if (first := bisect_left(steps, number)) == (stop := bisect_right(steps, number)):
            raise SamplingError(
                f"Step {number:,} is not in {self.folder}, which goes from step {steps[0]:,} to "
                f"{steps[-1]:,}."
            )
        draws = self._read(_DRAWS)[self._end_of(first) : self._end_of(stop)]
        return Draws(np.array(draws["index"], np.int64), np.array(draws["loss"]))

    def append(self, steps: Sequence[int], sizes: Ints, draws: Draws) -> None:
        """The draws go first, so that no batch is ever listed without them."""
        ends = self._end_of(len(self)) + sizes.cumsum()
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, columns in ((_DRAWS, draws), (_BATCHES, (steps, ends))):
            with (self.folder / name).open("ab") as file:
                file.write(np.rec.fromarrays(list(columns), _RECORDS[name]).data)

    def mark(self) -> dict[str, Any]:
        """Where the log now ends, for `rewind`."""
        return {"folder": str(self.folder), "batches": len(self), "last": self._checksum(len(self))}

    def rewind(self, mark: Mapping[str, Any] | None) -> None:
        """Go back to a mark, in this log or in a copy of the marked one. Otherwise start empty."""
        logs = [self, DrawLog(mark["folder"])] if mark else []
        found = [log for log in logs if mark and log._checksum(mark["batches"]) == mark["last"]]
        if found and found[0] is not self:
            self.folder.mkdir(parents=True, exist_ok=True)
            for name in _RECORDS:
                shutil.copyfile(found[0].folder / name, self.folder / name)
        batches = mark["batches"] if mark and found else 0
        for name, count in ((_BATCHES, batches), (_DRAWS, self._end_of(batches))):
            if (path := self.folder / name).exists():
                os.truncate(path, count * _RECORDS[name].itemsize)

    def _checksum(self, batches: int) -> str | None:
        """Of the last of so many batches, which tells one run from another."""
        if batches > len(self):
            return None
        return checksum(
            self._read(_DRAWS)[self._end_of(max(batches - 1, 0)) : self._end_of(batches)]
        )

    def _end_of(self, batches: int) -> int:
        return int(self._read(_BATCHES)["end"][batches - 1]) if batches else 0

    def _read(self, name: str) -> Array:
        """Whole records only, since a kill may have cut the last one short."""
        path, record = self.folder / name, _RECORDS[name]
        count = path.stat().st_size // record.itemsize if path.is_file() else 0
        return np.memmap(path, record, "r", shape=count) if count else np.zeros(0, record)

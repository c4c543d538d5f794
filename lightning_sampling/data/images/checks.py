"""Find the image files that cannot be used, and those that are copies."""

import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from lightning_sampling.data.images.decoding import load_image
from lightning_sampling.data.ties import digest, identical_rows
from lightning_sampling.engine.arrays import Array, Ints, chunks
from lightning_sampling.errors import SamplingError, listing


def unreadable(paths: Sequence[str], white: float | None) -> dict[str, str]:
    """Why each such file cannot be used."""

    def faults(part: slice) -> dict[str, str]:
        found = {}
        for path in paths[part]:
            try:
                load_image(path, "L", white, enough=1)
            except SamplingError as error:
                found[path] = str(error)
        return found

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        parts = pool.map(faults, chunks(len(paths), 64))
        return {path: fault for found in parts for path, fault in found.items()}


def naming(faults: dict[str, str]) -> str:
    paths = sorted(faults)
    return (
        f"{len(paths):,} image(s) cannot be read: {listing(paths, 100)}. "
        f"The first: {faults[paths[0]]}"
    )


def identical_files(paths: Sequence[str]) -> Ints:
    """Files are compared by their size and a block, and only those that still agree are read."""

    def measured(measure: Callable[[str], int], row: int) -> int:
        with suppress(OSError):  # `unreadable` names it.
            return measure(paths[row])
        return -1 - row

    def column(measure: Callable[[str], int], rows: Ints) -> Array:
        return np.array([measured(measure, row) for row in rows.tolist()])

    measures = _glimpse, lambda path: digest(Path(path).read_bytes())
    return identical_rows(len(paths), [partial(column, measure) for measure in measures])


def _glimpse(path: str) -> int:
    file = os.open(path, os.O_RDONLY)  # A file object would double the time.
    try:
        os.lseek(file, (size := os.lseek(file, 0, os.SEEK_END)) // 2, os.SEEK_SET)
        return size % 2**20 << 32 | zlib.crc32(os.read(file, 512))
    finally:
        os.close(file)

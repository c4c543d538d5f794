"""Decoded images, in memory that a loader's workers share."""

import multiprocessing
from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Array, Ints


class ImageCache:
    """Has a place for each of `rows`, out of `size` images, filled when that image is first read.

    Places never change hands, and two workers that fill one write the same, so nothing is locked.
    `recipe` says how its images are made.
    """

    def __init__(self, size: int, rows: Ints, shape: tuple[int, ...], recipe: object) -> None:
        self.shape, self._count, self.recipe = shape, len(rows), recipe
        self._places = np.full(size, -1, np.int32)
        self._places[rows] = np.arange(len(rows))
        self._memory: Any = multiprocessing.RawArray("B", self.nbytes + len(rows))

    @property
    def nbytes(self) -> int:
        return self._count * prod(self.shape)

    def get(self, row: int, decode: Callable[[int], Array]) -> Array:
        """The result must not be changed."""
        if self._memory is None or (place := self._places[row]) < 0:
            return decode(row)
        images, is_filled = self._views
        if not is_filled[place]:
            images[place] = decode(row)
            is_filled[place] = True
        image: Array = images[place]
        return image

    @cached_property
    def _views(self) -> tuple[Array, Array]:
        memory = np.frombuffer(self._memory, np.uint8)
        return memory[: self.nbytes].reshape(self._count, *self.shape), memory[self.nbytes :]

    def __getstate__(self) -> dict[str, Any]:
        """Only a process that is being started can share it. Any other copy does without."""
        is_spawning = multiprocessing.context.get_spawning_popen() is not None
        state = {name: value for name, value in vars(self).items() if name != "_views"}
        return state if is_spawning else state | {"_memory": None}

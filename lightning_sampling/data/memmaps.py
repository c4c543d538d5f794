"""Send memory-mapped arrays to other processes by name, where pickling would copy them whole."""

import os
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Array


def mapped_file(array: Any) -> Any:
    """The memmap that it is a view of, or None."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) else None


def reduce_array(array: Array) -> Any:
    """As `array.__reduce__()`, but a view of a mapped file is mapped again."""
    whole = mapped_file(array)
    path = whole.filename if whole is not None and whole.mode != "c" else None
    if path is None or not os.path.isfile(path) or not array.size:
        return array.__reduce__()
    start = array.ctypes.data - whole.ctypes.data
    where = path, "r" if whole.mode == "r" else "r+", whole.offset, whole.nbytes
    return _map_again, (*where, start, array.shape, array.dtype, array.strides)


class ByName:
    """Unpickles as the array itself."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __reduce__(self) -> Any:
        return reduce_array(self._array)


def _map_again(
    path: str, mode: Any, offset: int, size: int, start: int, shape: Any, dtype: Any, strides: Any
) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode, offset, size), start, strides)

"""In-memory and memory-mapped samples, read a batch at a time."""

import multiprocessing.context
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from lightning_sampling.data.memmaps import ByName
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.labels.encoding import encode


class ArrayDataset(Dataset[tuple[torch.Tensor, ...]]):
    """Rows of NumPy arrays, memmaps or tensors, never copied whole. The last holds labels.

    String labels become positions in `classes`. `groups`, `sources` and `weights` are optional
    columns for the samplers that use them. `columns` holds others by name, such as lengths.

    >>> data = ArrayDataset(np.eye(3, dtype=np.float32), ["b", "a", "b"])
    >>> data.classes, data[0]
    (['a', 'b'], (tensor([1., 0., 0.]), tensor(1)))
    """

    def __init__(
        self,
        *arrays: Any,
        classes: Sequence[str] | None = None,
        groups: Any = None,
        sources: Any = None,
        weights: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        self.arrays = [*map(_numeric, arrays[:-1]), *map(np.asarray, arrays[-1:])]
        if len({len(array) for array in self.arrays}) != 1:
            lengths = listing(len(array) for array in self.arrays)
            raise SamplingError(f"The arrays have {lengths or 'no'} rows: give them one length.")
        self.classes = classes
        if self.arrays[-1].dtype.kind in "OSUT":
            self._number_labels(arrays[-1])
        self.groups, self.sources, self.weights = groups, sources, weights
        self.columns = dict(columns or {})

    def _number_labels(self, values: Any) -> None:
        labels = encode(values)
        self.classes = list(self.classes or labels.class_names)
        position = {name: index for index, name in enumerate(self.classes)}
        if unknown := [name for name in labels.class_names if name not in position]:
            raise SamplingError(f"The labels {listing(unknown)} are not in classes=: add them.")
        self.arrays[-1] = np.array([position[name] for name in labels.class_names])[labels.codes]

    @property
    def targets(self) -> Any:
        return self.arrays[-1]

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        return tuple(torch.from_numpy(np.array(array[index])) for array in self.arrays)

    def __getstate__(self) -> dict[str, Any]:
        """`ddp_spawn` pickles the dataset for each rank."""
        is_spawning = multiprocessing.context.get_spawning_popen() is not None
        return vars(self) | ({"arrays": list(map(ByName, self.arrays))} if is_spawning else {})

    def read_batch(self, indices: Ints) -> list[torch.Tensor]:
        return [torch.from_numpy(_rows(array, indices)) for array in self.arrays]


def _numeric(values: Any) -> Any:
    """A DataFrame with columns of several types converts to Python objects."""
    array = np.asarray(values)
    try:
        return array.astype(np.float32) if array.dtype.kind in "OSUT" else array
    except (TypeError, ValueError) as error:
        raise SamplingError(
            f"Only the last array may hold text ({error}). Encode it, or use TableDataModule."
        ) from error


def _rows(array: Any, indices: Ints) -> Any:
    # take() is the faster of the two, but first copies an array that is not contiguous.
    return array.take(indices, axis=0) if array.flags.c_contiguous else array[indices]

"""In-memory and memory-mapped samples, read a batch at a time."""

import multiprocessing.context
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from lightning_sampling.data.memmaps import ByName, mapped_file
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.labels.encoding import encode
from lightning_sampling.transfers import to_device

_NUMPY_TYPES = {torch.float32, torch.float64, torch.float16, torch.int64, torch.int32, torch.uint8}
# For a smaller batch, torch's threads cost more than they save.
_BYTES_FOR_THREADS = 1 << 20


class ArrayDataset(Dataset[tuple[torch.Tensor, ...]]):
    """Rows of NumPy arrays, memmaps or tensors on any device. The last holds labels.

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
        self.arrays = [*map(_numeric, arrays[:-1]), *map(_stored, arrays[-1:])]
        if len({len(array) for array in self.arrays}) != 1:
            lengths = listing(len(array) for array in self.arrays)
            raise SamplingError(f"The arrays have {lengths or 'no'} rows: give them one length.")
        self.classes = classes
        if _is_text(self.arrays[-1]):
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
        return tuple(_copied(array[index]) for array in self.arrays)

    def __getstate__(self) -> dict[str, Any]:
        """`ddp_spawn` pickles the dataset for each rank."""
        is_spawning = multiprocessing.context.get_spawning_popen() is not None
        named = [ByName(each) if isinstance(each, np.ndarray) else each for each in self.arrays]
        return vars(self) | ({"arrays": named} if is_spawning else {})

    def read_batch(self, indices: Ints) -> list[torch.Tensor]:
        return [gathered(array, indices) for array in self.arrays]


def _stored(values: Any) -> Any:
    """A NumPy array, unless it is a tensor that NumPy cannot hold."""
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return values if not values.is_cpu or values.dtype == torch.bfloat16 else np.asarray(values)


def _is_text(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "OSUT"


def _copied(row: Any) -> torch.Tensor:
    return row.clone() if isinstance(row, torch.Tensor) else torch.from_numpy(np.array(row))


def _numeric(values: Any) -> Any:
    """A DataFrame with columns of several types converts to Python objects."""
    array = _stored(values)
    try:
        return array.astype(np.float32) if _is_text(array) else array
    except (TypeError, ValueError) as error:
        raise SamplingError(
            f"Only the last array may hold text ({error}). Encode it, or use TableDataModule."
        ) from error


def gathered(array: Any, indices: Ints) -> torch.Tensor:
    """Some rows of an array or a tensor."""
    if isinstance(array, torch.Tensor):
        if (
            not _is_viewable(array)
            or array.nbytes // len(array) * len(indices) > _BYTES_FOR_THREADS
        ):
            return array.index_select(0, to_device(torch.from_numpy(indices), array.device))
        array = array.numpy()
    if mapped_file(array) is None:
        return torch.from_numpy(_taken(array, indices))
    order = indices.argsort()  # A file is read from its start to its end.
    return torch.from_numpy(_taken(array, indices[order]).take(order.argsort(), axis=0))


def _is_viewable(tensor: torch.Tensor) -> bool:
    """Whether NumPy would give the same rows, in the same layout."""
    is_plain = tensor.is_cpu and tensor.is_contiguous() and tensor.dtype in _NUMPY_TYPES
    return is_plain and not tensor.requires_grad and not tensor.is_neg()


def _taken(array: Any, indices: Ints) -> Any:
    # take() is the faster of the two, but first copies an array that is not contiguous.
    return array.take(indices, axis=0) if array.flags.c_contiguous else array[indices]

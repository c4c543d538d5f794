"""Bring batches of stored arrays to a GPU, without a wait in each step."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_sampling.data.batched import stored_arrays
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.transfers import Upload, to_device

# By then the model has taken the memory that it needs, its optimiser's included.
_STEPS_BEFORE_MOVING = 8
_PART_OF_FREE_MEMORY = 0.25
_MOST_STEPS_A_BLOCK, _INDICES_A_BLOCK, _STEPS_AHEAD = 64, 1 << 16, 3
# Each pass checks all rows for changes, which a pass over a few of them would not repay.
_LEAST_PART_DRAWN = 0.05
_SUMS = 4099
_TYPES = {"bool", "uint8", "int8", "int16", "int32", "int64"}
_TYPES |= {"float16", "bfloat16", "float32", "float64"}


class DeviceFeed:
    """Rows are gathered into pinned memory and copied ahead, by a thread. If the arrays fit beside
    the model, they move to the device for good, and only indices travel."""

    def __init__(self, arrays: Sequence[Any], rows: Ints | None, device: torch.device) -> None:
        self._arrays, self._rows, self.device = arrays, rows, device
        self._steps, self._pins = 0, device.type == "cuda"
        self._moved: list[Tensor] = []
        self._sums: list[Tensor] = []

    @classmethod
    def of(cls, dataset: Any, device: torch.device) -> Self | None:
        """None unless reading the dataset only gathers rows of plain arrays."""
        arrays, rows = stored_arrays(dataset) or ([], None)
        return cls(arrays, rows, device) if arrays and all(map(_is_plain, arrays)) else None

    def __call__(
        self, batches: Iterator[Ints], ahead: int | None, draws: float
    ) -> Iterator[list[Tensor]]:
        """At most `ahead` batches are asked for early. The pass makes about so many `draws`, or
        0 if the arrays are to stay where they are."""
        tensors = [*map(_as_tensor, self._arrays)]
        batches = batches if self._rows is None else map(self._rows.take, batches)
        ahead = _MOST_STEPS_A_BLOCK if ahead is None else ahead
        if not all(tensor.is_cpu for tensor in tensors):  # The rest, such as labels, join them.
            yield from self._gathered_there([t.to(self.device) for t in tensors], batches, ahead)
            return
        if draws >= _LEAST_PART_DRAWN * len(tensors[0]):
            first = islice(batches, max(_STEPS_BEFORE_MOVING - self._steps, 0))
            yield from self._copied_ahead(tensors, first, ahead)
            if self._steps >= _STEPS_BEFORE_MOVING and self._move(tensors):
                yield from self._gathered_there(self._moved, batches, ahead)
        yield from self._copied_ahead(tensors, batches, ahead)

    def _move(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the device has them now, as they are now."""
        if not self._moved and sum(t.nbytes for t in tensors) > _room_on(self.device):
            return False
        sums = [*map(_sums_of, tensors)]
        if len(sums) != len(self._sums) or not all(map(torch.equal, sums, self._sums)):
            self._moved, self._sums = [], sums
            self._moved = [tensor.to(self.device, copy=True) for tensor in tensors]
        return True

    def _gathered_there(
        self, tensors: Sequence[Tensor], batches: Iterator[Ints], ahead: int
    ) -> Iterator[list[Tensor]]:
        for first in batches:
            steps = min(_INDICES_A_BLOCK // len(first), ahead, _MOST_STEPS_A_BLOCK)
            block = [first, *islice(batches, max(steps - 1, 0))]
            indices = torch.from_numpy(np.concatenate(block))
            # From other memory, CUDA may first wait for all that is queued.
            indices = to_device(indices.pin_memory() if self._pins else indices, self.device)
            for rows in indices.split_with_sizes([*map(len, block)]):
                yield [tensor.index_select(0, rows) for tensor in tensors]

    def _copied_ahead(
        self, tensors: Sequence[Tensor], batches: Iterator[Ints], ahead: int
    ) -> Iterator[list[Tensor]]:
        started: deque[Future[Upload]] = deque()
        # A new thread would otherwise take memory on the first GPU.
        choose = partial(torch.cuda.set_device, self.device) if self._pins else None
        with ThreadPoolExecutor(1, initializer=choose) as thread:
            while True:
                wanted = 1 + min(ahead, _STEPS_AHEAD) - len(started)
                for indices in islice(batches, wanted):
                    started.append(thread.submit(self._start_copies, tensors, indices))
                if not started:
                    return
                self._steps += 1
                yield started.popleft().result().finished()

    def _start_copies(self, tensors: Sequence[Tensor], indices: Ints) -> Upload:
        rows, parts = torch.from_numpy(indices), []
        for tensor in tensors:
            shape = len(rows), *tensor.shape[1:]
            part = torch.empty(shape, dtype=tensor.dtype, pin_memory=self._pins)
            parts.append(torch.index_select(tensor, 0, rows, out=part))
        return Upload(parts, self.device)


def _room_on(device: torch.device) -> float:
    return _PART_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _is_plain(array: Any) -> bool:
    if str(array.dtype).removeprefix("torch.") not in _TYPES:
        return False
    if isinstance(array, Tensor):
        return array.is_contiguous() and not array.requires_grad
    return bool(array.flags.c_contiguous)


def _as_tensor(array: Any) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # That it is read-only. It is only read.
        return torch.as_tensor(array)


def _sums_of(tensor: Tensor) -> Tensor:
    """Tells of a change in place, in a small part of the time that a new copy would take.

    Each sum takes every so many words, so that rows which have changed places show as well.
    """
    values = tensor.reshape(-1).view(torch.uint8)
    start = -tensor.storage_offset() * tensor.itemsize % 8
    stop = start + max(len(values) - start, 0) // (8 * _SUMS) * (8 * _SUMS)
    words = values[start:stop].view(torch.int64) if stop > start else values[:0].long()
    parts = values[:start], words.view(-1, _SUMS).sum(0), values[stop:], torch.tensor(tensor.shape)
    return torch.cat([part.long() for part in parts])

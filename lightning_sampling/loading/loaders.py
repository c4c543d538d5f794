"""Loaders that know no framework. They are plain iterables, so none rebuilds or shards them."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count, islice, tee
from typing import Any

import numpy as np
import torch

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.length import RunLength
from lightning_sampling.errors import SamplingError
from lightning_sampling.loading.options import (
    OPTION_DEFAULTS,
    check_dataset,
    check_options,
    prefetch_of,
)
from lightning_sampling.loading.reader import Loaded, Reader
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler

# More than any wrapper reads ahead.
_REMEMBERED_STEPS = 64


class _Loader:
    def __init__(self, dataset: Any, options: Mapping[str, Any], bucketed: bool = False) -> None:
        check_dataset(dataset)
        check_options(options)
        self.dataset, self._reader = dataset, Reader(dataset, options, bucketed)

    def __getattr__(self, name: str) -> Any:
        """Options read as on a DataLoader."""
        if name not in OPTION_DEFAULTS:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._reader.options.get(name, OPTION_DEFAULTS[name])

    def close(self) -> None:
        """Stop any persistent workers."""
        self._reader.close()

    def _is_stopping(self) -> bool:
        """Whether a signal has come that the loop will act on after this step."""
        return False

    def _spare_reader(self) -> Reader:
        """For a pass beside another, whose workers must be left alone."""
        return Reader(self.dataset, self._reader.options)


class BatchLoader(_Loader):
    """The batches that a training sampler names. The loop takes `held` of them ahead of time."""

    def __init__(
        self,
        dataset: Any,
        sampler: GlobalBatchSampler,
        length: RunLength,
        held: int = 0,
        /,
        **options: Any,
    ) -> None:
        super().__init__(dataset, options, bucketed=sampler.lengths is not None)
        sampler.check_size(len(dataset))
        sampler.prepare(length, prefetch_of(options) + held)
        self._held = held
        self.recent_indices: dict[int, Ints] = {}
        """By step, the samples in the rows of the batches that were handed out last."""
        self.sampler = self.batch_sampler = sampler

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return self.main_pass(len(self))

    def main_pass(self, stop: int, device: torch.device | None = None) -> Iterator[Any]:
        """From the sampler's cursor up to a step. Nothing later is drawn, even by workers."""
        self._limit_prefetch(most := self.sampler.max_prefetch)
        ahead = None if most is None else most - self._held
        draws = stop * self.sampler.draws_a_step / self.sampler.num_replicas
        read = partial(
            self._reader, is_stopping=self._is_stopping, device=device, ahead=ahead, draws=draws
        )
        return _read_pass(self.sampler, read, stop, self.recent_indices)

    def running_pass(self, device: torch.device | None) -> Iterator[Any]:
        """An epoch's number of batches from the cursor on, into the next epoch if need be."""
        sampler, left = self.sampler, len(self)
        while left:
            epochs, step = divmod(sampler.step, len(self))
            sampler.cursor.seek(sampler.epoch + epochs, step)
            left -= (stop := min(len(self), step + left)) - step
            yield from self.main_pass(stop, device)

    def side_pass(self) -> Iterator[Any]:
        """The whole current epoch, from a copy of the sampler, so that training does not notice."""
        sampler = self.sampler.copy_at_epoch_start()
        read = partial(self._spare_reader(), is_stopping=self._is_stopping)
        return _read_pass(sampler, read, len(self), {})

    def state_dict(self) -> dict[str, Any]:
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state:
            self.sampler.load_state_dict(state)

    def _limit_prefetch(self, most: int | None) -> None:
        options = self._reader.options
        if most is None or prefetch_of(options) + self._held <= most:
            return
        if (room := most - self._held) < 1:
            raise SamplingError(
                f"With update_every={most}, the {self._held + 1} batches of an accumulation cannot "
                "be drawn at once. Unset it, or raise it to that number."
            )
        workers = min(options["num_workers"], room)
        warnings.warn(
            f"With update_every={most}, only {room} batches can be drawn ahead: using "
            f"num_workers={workers} and prefetch_factor={room // workers}.",
            stacklevel=2,
        )
        options.update(num_workers=workers, prefetch_factor=room // workers)
        self._reader.close()


def _read_pass(
    sampler: GlobalBatchSampler,
    read: Callable[..., Iterator[Loaded]],
    stop: int,
    recent: dict[int, Ints],
) -> Iterator[Any]:
    asked, handed = tee(islice(sampler.begin_pass(), max(stop - sampler.step, 0)))
    start = sampler.step
    origins = ((sampler.seed, sampler.epoch, sampler.rank, step) for step in count(start))
    loaded = zip(read(zip(asked, origins, strict=False)), handed, strict=False)
    recent.clear()
    for step, ((batch, order), indices) in enumerate(sampler.cursor.hand_out(loaded), start):
        recent[step] = indices if order is None else indices[order]
        recent.pop(step - _REMEMBERED_STEPS, None)
        if order is not None and sampler.learners:
            sampler.batch_orders[step] = order
        yield batch


class OrderedLoader(_Loader):
    """This rank's block of an evaluation set, in order."""

    def __init__(self, dataset: Any, sampler: EvaluationSampler, seed: int, **options: Any) -> None:
        super().__init__(dataset, options)
        self.sampler, self._seed = sampler, seed
        self._orders: dict[int, Ints] = {}

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._pass(self._reader, len(self.sampler))

    def rows_of(self, step: int) -> Ints:
        """The samples in the rows of a batch that has been read."""
        return self._rows(step)[self._orders.get(step, slice(None))]

    def _rows(self, step: int) -> Ints:
        """Past its own steps, a rank reads the last sample as a stand-in."""
        size = len(self.dataset)
        rows = self.sampler.rows(step) if step < len(self.sampler) else range(size - 1, size)
        return np.arange(rows.start, rows.stop)

    def _pass(
        self, reader: Reader, steps: int, device: torch.device | None = None
    ) -> Iterator[Any]:
        requests = (
            (rows, (self._seed, "evaluation", int(rows[0])))
            for rows in map(self._rows, range(steps))
        )
        for step, (batch, order) in enumerate(reader(requests, self._is_stopping, device)):
            self._orders.pop(step, None)
            if order is not None:
                self._orders[step] = order
            yield batch

"""Turn indices into batches, in this process or in workers, with reproducible augmentation."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import tee
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from lightning_sampling.data.batched import (
    Unfinished,
    batch_reader,
    hugging_face_below,
    is_plain_storage,
    stored_arrays,
)
from lightning_sampling.data.collate import Collate
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.loading.devices import DeviceFeed
from lightning_sampling.loading.generators import Origin, OwnGenerators, global_generators_seeded
from lightning_sampling.loading.row_order import marks_of, row_order
from lightning_sampling.loading.workers import starting_workers
from lightning_sampling.transfers import to_device

Request = tuple[Ints, Origin]
"""A batch's indices, and what its random numbers are derived from."""

_WORKER_OPTIONS = ("timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers")


# A collate_fn that keeps this many batches in order is taken to keep all.
_WATCHED_BATCHES = 16


class Loaded(NamedTuple):
    """`order` gives each row's place among the indices, if `collate_fn` has rearranged them."""

    batch: Any
    order: Ints | None = None


class BatchSource(Dataset[Any]):
    """Serves one whole batch for each request."""

    finishes = False
    """Whether an `Unfinished` batch is finished here, and so in any worker."""

    def __init__(
        self, dataset: Any, collate: Callable[[list[Any]], Any] | None, watched: float
    ) -> None:
        self.dataset, self._collate = dataset, collate or Collate()
        is_ours = type(self._collate) is Collate
        plain = is_ours and not getattr(self._collate, "declared", None)
        self._read_batch = batch_reader(dataset) if plain else None
        self.only_copies = plain and is_plain_storage(dataset)
        self._arrow = hugging_face_below(dataset) if plain else None
        self._own_generators = OwnGenerators(dataset, collate)
        self._left_to_watch: float = 0 if is_ours else watched

    def __getitem__(self, request: Request) -> Loaded:
        indices, origin = request
        # Asked each time, since `set_transform` may come later.
        if self.only_copies or (self._arrow is not None and self._arrow.format["type"] != "custom"):
            return self._read(indices)
        with global_generators_seeded(origin), self._own_generators.seeded(indices, origin):
            return self._read(indices)

    def _read(self, indices: Ints) -> Loaded:
        if self._read_batch is not None:
            loaded = Loaded(self._read_batch(indices.astype(np.int64, copy=False)))
            return _finished(None, loaded) if self.finishes else loaded
        if read_many := getattr(self.dataset, "__getitems__", None):
            samples = read_many(indices.tolist())
        else:
            samples = [self.dataset[index] for index in indices.tolist()]
        if isinstance(self._collate, Collate):
            _refuse_none(samples, indices)
        if not self._left_to_watch or not isinstance(samples, list):
            return Loaded(self._collate(samples))
        marks, batch = marks_of(samples), self._collate(samples)
        order = row_order(marks, batch)
        self._left_to_watch = self._left_to_watch - 1 if order is None else math.inf
        return Loaded(batch, order)


def _refuse_none(samples: Sequence[Any], indices: Ints) -> None:
    if rows := [
        int(index) for index, sample in zip(indices, samples, strict=False) if sample is None
    ]:
        raise SamplingError(
            f"The dataset returned None for sample {listing(rows, 5)}. Make __getitem__ return a "
            "sample, or leave the bad ones out with a Subset."
        )


class Reader:
    """Reads a stream of requests. Persistent workers live as long as this object.

    In `bucketed` batches of one length, a `collate_fn` that sorts may long show no sign of it.
    """

    def __init__(self, dataset: Any, options: Mapping[str, Any], bucketed: bool = False) -> None:
        self.options = dict(options)
        watched = math.inf if bucketed else _WATCHED_BATCHES
        self._source = BatchSource(dataset, options.get("collate_fn"), watched)
        if self.options.get("num_workers") and _is_on_a_device(dataset):  # No worker can read it.
            self.options |= {"num_workers": 0, "pin_memory": False}
        if not self.options.get("num_workers"):  # So that a sweep over num_workers may include 0.
            self.options = {k: v for k, v in self.options.items() if k not in _WORKER_OPTIONS}
        # What is pinned must be what goes to the device.
        self._source.finishes = bool(options.get("pin_memory")) and not options.get("device_feed")
        self._requests = _Requests()
        self._loader: DataLoader[Any] | None = None
        self._feed: DeviceFeed | None = None

    def __call__(
        self,
        requests: Iterator[Request],
        is_stopping: Callable[[], bool],
        device: torch.device | None = None,
        ahead: int | None = None,
        draws: float = 0,
    ) -> Iterator[Loaded]:
        """Batches of arrays and of images come on the `device`. See `DeviceFeed` for the rest.

        A signal that stops the run may end the workers first. This process then reads on.
        """
        if (feed := self._feed_for(device)) is not None:
            indices = (indices.astype(np.int64, copy=False) for indices, _ in requests)
            return map(Loaded, feed(indices, ahead, draws))
        if not self.options.get("num_workers") and not self.options.get("pin_memory"):
            loaded: Iterator[Loaded] = map(self._source.__getitem__, requests)
        else:
            sent, due = tee(requests)
            loaded = self._read_ahead(sent, due, is_stopping)
        return map(partial(_finished, device), loaded)

    def _feed_for(self, device: torch.device | None) -> DeviceFeed | None:
        if device is None or self.options.get("num_workers"):
            return None
        if self._source.only_copies and (self._feed is None or self._feed.device != device):
            self._feed = DeviceFeed.of(self._source.dataset, device)
        return self._feed

    def _read_ahead(
        self, sent: Iterator[Request], due: Iterator[Request], is_stopping: Callable[[], bool]
    ) -> Iterator[Loaded]:
        try:
            for loaded in self._start(sent):
                next(due)
                yield loaded
        except (RuntimeError, OSError, EOFError):
            if not is_stopping():
                raise
            self.close()
            yield from map(self._source.__getitem__, due)

    def _start(self, requests: Iterator[Request]) -> Iterator[Loaded]:
        self._requests.current = requests
        if self._loader is None:
            options: dict[str, Any] = self.options | {"collate_fn": _unchanged}
            options.pop("device_feed", None)
            options["worker_init_fn"] = partial(_start_worker, options.get("worker_init_fn"))
            self._loader = DataLoader(
                self._source,
                batch_size=None,
                sampler=self._requests,
                generator=torch.Generator(),  # Or torch draws a seed from the model's generator.
                **options,
            )
        if not self._loader.num_workers:
            return iter(self._loader)
        with starting_workers():
            return iter(self._loader)

    def close(self) -> None:
        self._loader = self._feed = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as `ddp_spawn` makes, has neither workers nor a pass in progress."""
        return vars(self) | {"_requests": _Requests(), "_loader": None, "_feed": None}


class _Requests:
    """A sampler whose contents change from pass to pass, under the same workers."""

    current: Iterator[Request]

    def __iter__(self) -> Iterator[Request]:
        return self.current


def _finished(device: torch.device | None, loaded: Loaded) -> Loaded:
    if not isinstance(batch := loaded.batch, Unfinished):
        return loaded
    first, *others = (to_device(tensor, device) for tensor in batch.tensors)
    return Loaded([batch.finish(first), *others])


def _is_on_a_device(dataset: Any) -> bool:
    arrays, _ = stored_arrays(dataset) or ([], None)
    return any(isinstance(array, torch.Tensor) and not array.is_cpu for array in arrays)


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(start: Callable[[int], None] | None, worker: int) -> None:
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)  # The user's own, as they expect.
    if start is not None:
        start(worker)

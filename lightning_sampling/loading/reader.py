"""Turn indices into batches, in this process or in workers, with reproducible augmentation."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from lightning_sampling.data.batched import batch_reader, is_plain_storage
from lightning_sampling.data.collate import Collate
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.shuffle import derive_key
from lightning_sampling.loading.workers import starting_workers

Request = tuple[Ints, tuple[int | str, ...]]
"""A batch's indices, and what its random numbers are derived from."""

_WORKER_OPTIONS = ("timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers")


class BatchSource(Dataset[Any]):
    """Serves one whole batch for each request."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any] | None) -> None:
        self.dataset, self._collate = dataset, collate or Collate()
        plain = type(self._collate) is Collate and not self._collate.declared
        self._read_batch = batch_reader(dataset) if plain else None
        self._may_augment = not (plain and is_plain_storage(dataset))

    def __getitem__(self, request: Request) -> Any:
        indices, origin = request
        if not self._may_augment:
            return self._read(indices)
        with _seeded(origin):
            return self._read(indices)

    def _read(self, indices: Ints) -> Any:
        if self._read_batch is not None:
            return self._read_batch(indices.astype(np.int64, copy=False))
        if read_many := getattr(self.dataset, "__getitems__", None):
            return self._collate(read_many(indices.tolist()))
        return self._collate([self.dataset[index] for index in indices.tolist()])


class Reader:
    """Reads a stream of requests. Persistent workers live as long as this object."""

    def __init__(self, dataset: Any, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self._source = BatchSource(dataset, options.get("collate_fn"))
        if not self.options.get("num_workers"):  # So that a sweep over num_workers may include 0.
            self.options = {k: v for k, v in self.options.items() if k not in _WORKER_OPTIONS}
        self._requests = _Requests()
        self._loader: DataLoader[Any] | None = None

    def __call__(self, requests: Iterator[Request]) -> Iterator[Any]:
        if not self.options.get("num_workers") and not self.options.get("pin_memory"):
            return map(self._source.__getitem__, requests)
        self._requests.current = requests
        if self._loader is None:
            options: dict[str, Any] = self.options | {"collate_fn": _unchanged}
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
        self._loader = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as `ddp_spawn` makes, has neither workers nor a pass in progress."""
        return vars(self) | {"_requests": _Requests(), "_loader": None}


class _Requests:
    """A sampler whose contents change from pass to pass, under the same workers."""

    current: Iterator[Request]

    def __iter__(self) -> Iterator[Request]:
        return self.current


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(start: Callable[[int], None] | None, worker: int) -> None:
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)  # The user's own, as they expect.
    if start is not None:
        start(worker)


@contextmanager
def _seeded(origin: tuple[int | str, ...]) -> Iterator[None]:
    """Seed the three global CPU generators for one batch, and leave them as they were found."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    # All three are Mersenne Twisters, and would give related numbers from one seed.
    random.seed(derive_key("random", *origin))
    np.random.seed(derive_key("numpy", *origin))  # noqa: NPY002
    torch.default_generator.manual_seed(derive_key("torch", *origin))
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        torch.set_rng_state(states[2])

"""Seed every random generator that reading a batch may use."""

import inspect
import random
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.shuffle import derive_key
from lightning_sampling.labels.views import DatasetView

Origin = tuple[int | str, ...]
Reseed = Callable[[int], Any]

_DEEPEST = 8


@contextmanager
def global_generators_seeded(origin: Origin) -> Iterator[None]:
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


class OwnGenerators:
    """Those that datasets and transforms keep for themselves, which no global seed reaches.

    An object that has `set_random_seed(seed)` or `set_random_state(seed=seed)` is asked by that.
    """

    def __init__(self, dataset: Any, collate: Any) -> None:
        self._dataset, self._collate = dataset, collate
        self._found: dict[int, dict[int, Reseed]] = {}

    def seed(self, indices: Ints, origin: Origin) -> None:
        reseeds: dict[int, Reseed] = {}
        for owner in chain(_datasets_read(self._dataset, indices), [self._collate]):
            if id(owner) not in self._found:
                self._found[id(owner)] = dict(_reseeds(owner, set(map(id, _wrapped(owner))), 0))
            reseeds |= self._found[id(owner)]
        for number, reseed in enumerate(reseeds.values()):
            reseed(derive_key("own", number, *origin))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found": {}}  # A copy's objects are others.


def _datasets_read(dataset: Any, indices: Ints) -> Iterator[Any]:
    """Only those that hold these samples, so that a step's cost does not grow with the sources."""
    yield dataset
    if isinstance(dataset, ConcatDataset):
        ends = dataset.cumulative_sizes
        parts = np.array([bisect_right(ends, index) for index in indices.tolist()])
        for part in np.unique(parts).tolist():
            start = ends[part - 1] if part else 0
            yield from _datasets_read(dataset.datasets[part], indices[parts == part] - start)
    elif isinstance(dataset, Subset):
        rows = np.array([dataset.indices[index] for index in indices.tolist()])
        yield from _datasets_read(dataset.dataset, rows)
    elif isinstance(dataset, DatasetView):
        yield from _datasets_read(dataset.dataset, indices)


def _wrapped(dataset: Any) -> list[Any]:
    if isinstance(dataset, ConcatDataset):
        return [dataset.datasets]
    return [dataset.dataset] if isinstance(dataset, Subset | DatasetView) else []


def _reseeds(thing: Any, seen: set[int], depth: int) -> Iterator[tuple[int, Reseed]]:
    if id(thing) in seen or depth > _DEEPEST or isinstance(thing, type | ModuleType):
        return
    seen.add(id(thing))
    if (reseed := _reseed_of(thing)) is not None:
        yield id(thing), reseed
    if reseed is None or isinstance(thing, Dataset):  # A pipeline seeds its own steps.
        for part in _parts(thing):
            yield from _reseeds(part, seen, depth + 1)


def _reseed_of(thing: Any) -> Reseed | None:
    if hasattr(type(thing), "set_random_seed"):  # As in Albumentations.
        return partial(type(thing).set_random_seed, thing)
    if hasattr(type(thing), "set_random_state"):  # As in MONAI.
        return lambda seed: thing.set_random_state(seed=seed)
    if isinstance(thing, np.random.Generator):
        bits = thing.bit_generator
        return lambda seed: setattr(bits, "state", type(bits)(seed).state)
    if isinstance(thing, np.random.RandomState | random.Random):
        return thing.seed
    return thing.manual_seed if isinstance(thing, torch.Generator) else None


def _parts(thing: Any) -> list[Any]:
    """What it refers to. A long list or dict is data, and holds no transform."""
    if isinstance(thing, dict | list | tuple):
        is_short = len(thing) <= 256 or isinstance(next(iter(thing)), Dataset)
        return list(thing.values() if isinstance(thing, dict) else thing) if is_short else []
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__self__, thing.__func__]
    if inspect.isfunction(thing):
        with suppress(ValueError):  # A variable of its closure has no value yet.
            used = inspect.getclosurevars(thing)
            # Following other global functions would lead through whole libraries.
            named = [value for value in used.globals.values() if not inspect.isfunction(value)]
            return [*used.nonlocals.values(), *named]
    attributes = list(getattr(thing, "__dict__", {}).values())
    return [*attributes, thing.__getitem__] if isinstance(thing, Dataset) else attributes

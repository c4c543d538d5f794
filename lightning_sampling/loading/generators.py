"""Seed every random generator that reading a batch may use, and then put it back."""

import inspect
import random
import sys
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.shuffle import derive_key
from lightning_sampling.labels.views import DatasetView

Origin = tuple[int | str, ...]

_DEEPEST = 12
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
# Their classes keep no generator for a dataset, and are large.
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "pandas", "pyarrow", "datasets"}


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
        self._found: dict[int, dict[int, Any]] = {}

    @contextmanager
    def seeded(self, indices: Ints, origin: Origin) -> Iterator[None]:
        found: dict[int, Any] = {}
        for owner in (*_datasets_read(self._dataset, indices), self._collate):
            found |= self._below(owner, set(map(id, _wrapped(owner))))
        with ExitStack() as restoring:
            for number, generator in enumerate(found.values()):
                _seed(generator, derive_key("own", number, *origin), restoring)
            yield

    def _below(self, root: Any, skipped: set[int]) -> dict[int, Any]:
        """Each dataset and each class is searched once."""
        if id(root) not in self._found:
            self._found[id(root)] = {}
            self._search(root, self._found[id(root)], skipped, depth=0)
        return self._found[id(root)]

    def _search(self, thing: Any, found: dict[int, Any], seen: set[int], depth: int) -> None:
        kind = type(thing)
        is_training = hasattr(kind, "training_step") or hasattr(kind, "save_checkpoint")
        if id(thing) in seen or depth > _DEEPEST or is_training or kind is ModuleType:
            return
        seen.add(id(thing))
        has_hook = hasattr(kind, "set_random_seed") or hasattr(kind, "set_random_state")
        if has_hook or (isinstance(thing, _GENERATORS) and kind is not random.SystemRandom):
            found[id(thing)] = thing
            if not isinstance(thing, Dataset):  # A pipeline seeds its own steps.
                return
        for part in _parts(thing):
            self._search(part, found, seen, depth + 1)
        for base in kind.__mro__:
            if not _is_library(base):
                found |= self._below(base, set())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found": {}}  # A copy's objects are others.


def _seed(generator: Any, seed: int, restoring: ExitStack) -> None:
    """A plain generator may serve other code too, which must not notice."""
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        restoring.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    elif isinstance(generator, random.Random):
        restoring.callback(generator.setstate, generator.getstate())
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        restoring.callback(generator.set_state, generator.get_state())
        generator.seed(seed)
    elif isinstance(generator, torch.Generator):
        restoring.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)
    elif hasattr(generator, "set_random_seed"):  # As in Albumentations.
        generator.set_random_seed(seed)
    else:  # As in MONAI.
        generator.set_random_state(seed=seed)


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


def _parts(thing: Any) -> list[Any]:
    """What it refers to. A long list or dict is data, and holds no transform."""
    if isinstance(thing, dict | list | tuple):
        is_short = len(thing) <= 256 or isinstance(next(iter(thing)), Dataset)
        return list(thing.values() if isinstance(thing, dict) else thing) if is_short else []
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing) or inspect.isbuiltin(thing):
        return [thing.__self__, getattr(thing, "__func__", None)]
    if isinstance(thing, FunctionType):
        return _used_by(thing)
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, type):
        return [] if _is_library(thing) else list(vars(thing).values())
    slots = [
        slot
        for base in type(thing).__mro__
        if not _is_library(base)
        for slot in vars(base).values()
        if inspect.ismemberdescriptor(slot)
    ]
    return [
        *getattr(thing, "__dict__", {}).values(),
        *(getattr(thing, slot.__name__, None) for slot in slots),
    ]


def _is_library(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in _LIBRARIES


def _used_by(function: FunctionType) -> list[Any]:
    """Its defaults, closure and globals. Other modules' code would lead through whole libraries."""
    used = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            used.append(cell.cell_contents)
    for name in _names_in(function.__code__):
        value = function.__globals__.get(name)
        if not isinstance(value, FunctionType | type) or value.__module__ == function.__module__:
            used.append(value)
    return used


def _names_in(code: CodeType) -> list[str]:
    inner = (_names_in(value) for value in code.co_consts if isinstance(value, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]

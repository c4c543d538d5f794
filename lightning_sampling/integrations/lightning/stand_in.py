"""Undo what a step did to its model and callbacks, when it ran only to keep the ranks in step."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection

Undo = Callable[[], Any]

# Anything larger is taken for data, and not for a running total.
_MOST_VALUES, _MOST_ITEMS, _DEEPEST = 1 << 24, 1 << 15, 8
# Their objects hold machinery, such as a sharded model's, which must move on with the step.
_LIBRARIES = {
    *sys.stdlib_module_names,
    "torch",
    "numpy",
    "lightning",
    "lightning_fabric",
    "pytorch_lightning",
    "tqdm",
    "rich",
    "deepspeed",
    "lightning_sampling",
}
_CONTAINERS = list, dict, set, deque, defaultdict, OrderedDict, Counter
_TORCH_OWN = vars(torch.nn.Module()).keys() - {"_buffers"}


@contextmanager
def undone(model: torch.nn.Module, callbacks: Iterable[Any]) -> Iterator[None]:
    """Put back their attributes, and what those hold, through any objects of the user's own."""
    seen: set[int] = set()
    roots = [*model.modules(), *callbacks]
    undos = [undo for root in roots for undo in _undos(root, seen, _DEEPEST, _MOST_VALUES)]
    yield
    for undo in undos:
        undo()


def _undos(value: Any, seen: set[int], depth: int, most_values: int) -> Iterator[Undo]:
    if not depth or id(value) in seen:
        return
    seen.add(id(value))
    parts: Iterable[Any] = ()
    if type(value) is torch.Tensor and value.layout == torch.strided:
        if value.numel() <= most_values:
            yield partial(_copy_back, value, value.clone())
    elif type(value) is np.ndarray and value.flags.writeable and value.size <= most_values:
        yield partial(np.copyto, value, value.copy())
    elif isinstance(value, list | dict | set | deque | tuple):
        if type(value) in _CONTAINERS:  # A subclass may be frozen.
            yield partial(_refill, value, dict(value) if isinstance(value, dict) else list(value))
        if len(value) <= _MOST_ITEMS:
            parts = value.values() if isinstance(value, dict) else value
            most_values //= len(value) or 1
    elif isinstance(value, SimpleNamespace) or _is_users_own(value):
        own = {name: part for name, part in vars(value).items() if name not in _TORCH_OWN}
        yield partial(vars(value).update, own)
        parts = own.values()
    for part in parts:
        yield from _undos(part, seen, depth - 1, most_values)


def _is_users_own(value: Any) -> bool:
    package = type(value).__module__.partition(".")[0]
    is_machinery = package in _LIBRARIES and not hasattr(type(value), "training_step")
    return not is_machinery and isinstance(getattr(value, "__dict__", None), dict)


def _copy_back(tensor: torch.Tensor, old: torch.Tensor) -> None:
    if not torch.equal(tensor, old):
        tensor.copy_(old)


def _refill(container: Any, old: Any) -> None:
    """A rank with no sample at all keeps its lists, and tensors without rows to concatenate."""
    if isinstance(container, dict):
        new = [(key, items) for key, items in container.items() if key not in old]
        container.clear()
        for key, item in old.items():
            container[key] = item
        for key, items in new:
            if isinstance(items, list):
                _refill(container.setdefault(key, items), [])
        return
    kept = old or [_without_rows(item) for item in container if _has_tensor(item)]
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(kept)


def _has_tensor(item: Any) -> bool:
    found: list[Any] = []
    apply_to_collection(item, (torch.Tensor, np.ndarray), found.append)
    return bool(found)


def _without_rows(item: Any) -> Any:
    return apply_to_collection(item, (torch.Tensor, np.ndarray), lambda x: x[:0] if x.ndim else x)

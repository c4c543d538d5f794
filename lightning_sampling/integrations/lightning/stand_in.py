"""Undo what a step did to its model and callbacks, when it ran only to keep the ranks in step."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection

Undo = Callable[[], Any]

# Anything larger is taken for data, and not for a running total.
_MOST_VALUES, _MOST_ITEMS = 1 << 24, 64
_TORCH_OWN = vars(torch.nn.Module()).keys() - {"_buffers"}


@contextmanager
def undone(owners: Iterable[Any]) -> Iterator[None]:
    """Put back the owners' attributes, and what their lists, dicts, sets and arrays held."""
    undos: list[Undo] = []
    for owner in owners:
        own = {name: value for name, value in vars(owner).items() if name not in _TORCH_OWN}
        undos.append(partial(vars(owner).update, own))
        undos += (undo for value in own.values() for undo in _undos(value, depth=3))
    yield
    for undo in undos:
        undo()


def _undos(value: Any, depth: int) -> Iterator[Undo]:
    if isinstance(value, list | dict | set):
        yield partial(_refill, value, value.copy())
        if depth and len(value) <= _MOST_ITEMS:
            for item in value.values() if isinstance(value, dict) else value:
                yield from _undos(item, depth - 1)
    elif type(value) is torch.Tensor and value.layout == torch.strided:
        if value.numel() <= _MOST_VALUES:
            yield partial(_copy_back, value, value.clone())
    elif type(value) is np.ndarray and value.flags.writeable and value.size <= _MOST_VALUES:
        yield partial(np.copyto, value, value.copy())


def _copy_back(tensor: torch.Tensor, old: torch.Tensor) -> None:
    if not torch.equal(tensor, old):
        tensor.copy_(old)


def _refill(container: Any, old: Any) -> None:
    """A rank with no sample at all keeps its lists, and tensors without rows to concatenate."""
    if isinstance(container, list):
        container[:] = old or [_without_rows(item) for item in container if _has_tensor(item)]
        return
    new = (
        [(key, container[key]) for key in container if key not in old]
        if isinstance(old, dict)
        else []
    )
    container.clear()
    container.update(old)
    for key, items in new:
        if isinstance(items, list):
            _refill(container.setdefault(key, items), [])


def _has_tensor(item: Any) -> bool:
    found: list[Any] = []
    apply_to_collection(item, (torch.Tensor, np.ndarray), found.append)
    return bool(found)


def _without_rows(item: Any) -> Any:
    return apply_to_collection(item, (torch.Tensor, np.ndarray), lambda x: x[:0] if x.ndim else x)

"""Gather tensors whose first axis differs between ranks, as at the end of an evaluation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.distributed_c10d import all_gather, all_gather_into_tensor

from lightning_sampling.integrations.lightning.trainers import never_compiled


@contextmanager
def uneven_gathers(strategy: Any, is_stand_in: Callable[[], bool]) -> Iterator[None]:
    """Each gives every real row once. Equal shapes behave as ever; others would abort the run."""
    stacked = never_compiled(partial(_stacked, is_stand_in))
    with (
        mock.patch.object(strategy, "all_gather", stacked),
        mock.patch.object(dist, "all_gather", never_compiled(_into_list)),
        mock.patch.object(dist, "all_gather_into_tensor", never_compiled(_into_tensor)),
    ):
        yield


def _stacked(
    is_stand_in: Callable[[], bool], tensor: Tensor, group: Any = None, sync_grads: bool = False
) -> Tensor:
    """For `self.all_gather`. Rows that cannot be stacked by rank come as if from a single rank."""
    ranks = _from_all((tensor.shape, is_stand_in()), group)
    parts = _parts(tensor.detach(), [shape for shape, _ in ranks], group)
    if sync_grads:
        parts[dist.get_rank(group)] = tensor
    real = [part for part, (_, stands_in) in zip(parts, ranks, strict=True) if not stands_in]
    return torch.stack(real) if len({part.shape for part in real}) == 1 else torch.cat(real)[None]


def _into_list(
    tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    if len(set(shapes := _from_all(tensor.shape, group))) == 1:
        return all_gather(tensor_list, tensor, group, async_op)
    tensor_list[:] = _parts(tensor, shapes, group)
    return dist.barrier(group, async_op=True) if async_op else None


def _into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    if len(set(shapes := _from_all(input_tensor.shape, group))) == 1:
        return all_gather_into_tensor(output_tensor, input_tensor, group, async_op)
    rows = torch.cat(_parts(input_tensor, shapes, group))
    rows = rows[None] if output_tensor.ndim > rows.ndim else rows
    output_tensor.resize_(rows.shape).copy_(rows)
    return dist.barrier(group, async_op=True) if async_op else None


def _from_all(value: Any, group: Any) -> list[Any]:
    values = [value] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group)
    return values


def _parts(tensor: Tensor, shapes: list[torch.Size], group: Any) -> list[Tensor]:
    padded = tensor.new_zeros(max(shape.numel() for shape in shapes))
    padded[: tensor.numel()] = tensor.flatten()
    gathered = [torch.empty_like(padded) for _ in shapes]
    all_gather(gathered, padded, group)
    return [flat[: s.numel()].view(s) for flat, s in zip(gathered, shapes, strict=True)]

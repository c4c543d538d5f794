"""Carry each step's losses from every rank to every rank, without making training wait."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.ranks import is_distributed
from lightning_sampling.transfers import Download, to_device

SKIPPED = float(np.finfo(np.float32).min)
"""Stands for the losses of a rank whose step returned nothing."""


class Route(NamedTuple):
    """The process group in which ranks share losses, and the device that it works on."""

    group: Any = None
    device: torch.device | None = None
    copies_early: bool = False
    """Whether a lone GPU's losses set out for the host at once. Several wait in any case."""


class LossQueue:
    """Losses wait here until a block of steps is needed at once.

    Each step starts its own gather, and nothing later does: a checkpoint that one rank writes
    alone, on an exception, can still hold every loss.
    """

    def __init__(self, replicas: int, batch_size: int) -> None:
        self._replicas, self._batch_size = replicas, batch_size
        self._steps: deque[Download] = deque()

    def put(
        self,
        values: Any,
        route: Route,
        order: Ints | None,
        sizes: Ints | None = None,
        rank: int = 0,
    ) -> None:
        """Without processes to share them with, `values` are every rank's, in order.

        `order` gives the place in the drawn batch of each value, if the batch was rearranged.
        `sizes` are the ranks' batch sizes, if they vary; take such steps with `take_ragged`.
        """
        shared = self._replicas > 1 and is_distributed()
        expected = width = self._batch_size * (1 if shared else self._replicas)
        if sizes is not None:
            expected, width = map(int, (sizes[rank], sizes.max()) if shared else [sizes.sum()] * 2)
        if values is None:
            values = torch.full((expected,), SKIPPED)
        values = torch.as_tensor(values)
        if values.shape != (expected,):
            raise SamplingError(
                f"Expected a value for each of the batch's {expected} samples, but got shape "
                f"{tuple(values.shape)}. Compute it as F.cross_entropy(logits, y, "
                "reduction='none'), and average over any axes but the first."
            )
        values = values.detach().float()
        if order is not None:
            values = values[to_device(torch.from_numpy(order.argsort()), values.device)]
        if shared:
            self._steps.append(self._gather(values, width, route))
        else:  # A copy, since the model may reuse its tensor.
            self._steps.append(Download(values.clone(), early=route.copies_early))

    def _gather(self, values: torch.Tensor, width: int, route: Route) -> Download:
        by_nccl = dist.get_backend(route.group) == "nccl"
        device = route.device or (torch.device("cuda") if by_nccl else None)
        # Padding copies, so the model may reuse its tensor.
        values = to_device(F.pad(values, (0, width - len(values))), device)
        gathered = values.new_empty(self._replicas, width)
        work = dist.all_gather(list(gathered.unbind()), values, route.group, async_op=True)
        return Download(gathered, work)

    def take(self, count: int) -> Floats:
        """The oldest steps' losses, indexed by step, rank and place."""
        values = torch.stack(self._arrived(count)).numpy()
        return values.reshape(count, self._replicas, self._batch_size)

    def take_ragged(self, sizes: Ints) -> Floats:
        """The same for steps with these sizes by rank, laid end to end."""
        steps = self._arrived(len(sizes))
        values: Floats = torch.cat([step.ravel() for step in steps]).numpy()
        if steps[0].ndim == 1:
            return values
        is_real = [np.arange(row.max()) < row[:, None] for row in sizes]
        return values.compress(np.concatenate(is_real, axis=None))

    def _arrived(self, count: int) -> list[torch.Tensor]:
        return [self._steps.popleft().finished() for _ in range(count)]

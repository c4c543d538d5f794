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

SKIPPED = float(np.finfo(np.float32).min)
"""Stands for the losses of a rank whose step returned nothing."""


class Route(NamedTuple):
    """The process group in which ranks share losses, and the device that it works on."""

    group: Any = None
    device: torch.device | None = None


class LossQueue:
    """Losses wait here, on their device, until a block of steps is needed at once.

    Each step starts its own gather, and nothing later does: a checkpoint that one rank writes
    alone, on an exception, can still hold every loss.
    """

    def __init__(self, replicas: int, batch_size: int) -> None:
        self._replicas, self._batch_size = replicas, batch_size
        self._steps: deque[tuple[torch.Tensor, Any]] = deque()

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
        device = (route.device or _device_of(route.group)) if shared else route.device
        expected = width = self._batch_size * (1 if shared else self._replicas)
        if sizes is not None:
            expected, width = map(int, (sizes[rank], sizes.max()) if shared else [sizes.sum()] * 2)
        if values is None:
            values = torch.full((expected,), SKIPPED, device=device)
        values = torch.as_tensor(values)
        if values.shape != (expected,):
            raise SamplingError(
                f"Expected a value for each of the batch's {expected} samples, but got shape "
                f"{tuple(values.shape)}. Compute it as F.cross_entropy(logits, y, "
                "reduction='none'), and average over any axes but the first."
            )
        # A copy, since the model may reuse its tensor.
        values = values.detach().to(device, torch.float32, copy=True)
        if order is not None:
            values = values[torch.from_numpy(order.argsort())]
        if shared:
            values = values if expected == width else F.pad(values, (0, width - expected))
            gathered = values.new_empty(self._replicas, width)
            work = dist.all_gather(list(gathered.unbind()), values, route.group, async_op=True)
            self._steps.append((gathered, work))
        else:
            self._steps.append((values, None))

    def take(self, count: int) -> Floats:
        """The oldest steps' losses, indexed by step, rank and place. The host waits once."""
        values = torch.stack(self._arrived(count)).cpu().numpy()
        return values.reshape(count, self._replicas, self._batch_size)

    def take_ragged(self, sizes: Ints) -> Floats:
        """The same for steps with these sizes by rank, laid end to end."""
        steps = self._arrived(len(sizes))
        values: Floats = torch.cat([step.ravel() for step in steps]).cpu().numpy()
        if steps[0].ndim == 1:
            return values
        is_real = [np.arange(row.max()) < row[:, None] for row in sizes]
        return values.compress(np.concatenate(is_real, axis=None))

    def _arrived(self, count: int) -> list[torch.Tensor]:
        steps = [self._steps.popleft() for _ in range(count)]
        for _, work in steps:
            if work is not None:
                work.wait()
        return [values for values, _ in steps]


def _device_of(group: Any) -> torch.device | None:
    return torch.device("cuda") if dist.get_backend(group) == "nccl" else None

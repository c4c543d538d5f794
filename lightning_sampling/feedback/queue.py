"""Carry each step's losses from every rank to every rank, without making training wait."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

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

    def put(self, values: Any, route: Route, order: Ints | None) -> None:
        """Without processes to share them with, `values` are every rank's, in order.

        `order` gives the place in the drawn batch of each value, if the batch was rearranged.
        """
        shared = self._replicas > 1 and is_distributed()
        device = (route.device or _device_of(route.group)) if shared else route.device
        if values is None:
            values = torch.full((self._batch_size,), SKIPPED, device=device)
        values = torch.as_tensor(values)
        expected = self._batch_size * (1 if shared else self._replicas)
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
            gathered = values.new_empty(self._replicas, self._batch_size)
            work = dist.all_gather(list(gathered.unbind()), values, route.group, async_op=True)
            self._steps.append((gathered, work))
        else:
            self._steps.append((values, None))

    def take(self, count: int) -> Floats:
        """The oldest steps' losses, indexed by step, rank and place. The host waits once."""
        steps = [self._steps.popleft() for _ in range(count)]
        for _, work in steps:
            if work is not None:
                work.wait()
        values = torch.stack([values for values, _ in steps]).cpu().numpy()
        return values.reshape(count, self._replicas, self._batch_size)


def _device_of(group: Any) -> torch.device | None:
    return torch.device("cuda") if dist.get_backend(group) == "nccl" else None

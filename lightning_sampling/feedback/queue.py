"""Carry each step's losses from every rank to every rank, without making training wait."""

from collections import deque
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from lightning_sampling.engine.arrays import Floats
from lightning_sampling.errors import SamplingError

SKIPPED = float(np.finfo(np.float32).min)
"""Stands for the losses of a rank whose step returned nothing."""


class LossQueue:
    """Losses wait here, on their device, until a block of steps is needed at once.

    Each step starts its own gather, and nothing later does: a checkpoint that one rank writes
    alone, on an exception, can still hold every loss.
    """

    def __init__(self, replicas: int, batch_size: int) -> None:
        self._replicas, self._batch_size = replicas, batch_size
        self._steps: deque[tuple[torch.Tensor, Any]] = deque()

    def put(self, values: torch.Tensor, group: Any) -> None:
        """Without a process group to share them through, `values` are every rank's, in order."""
        shared = self._replicas > 1 and dist.is_initialized()
        expected = self._batch_size * (1 if shared else self._replicas)
        if values.shape != (expected,):
            raise SamplingError(
                f"Expected a value for each of the batch's {expected} samples, but got shape "
                f"{tuple(values.shape)}. Compute it as F.cross_entropy(logits, y, "
                "reduction='none'), and average over any axes but the first."
            )
        values = values.detach().to(torch.float32, copy=True)  # The model may reuse its tensor.
        if shared:
            gathered = values.new_empty(self._replicas, self._batch_size)
            work = dist.all_gather(list(gathered.unbind()), values, group, async_op=True)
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

    def clear(self) -> None:
        self._steps.clear()

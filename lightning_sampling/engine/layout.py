"""The strata of whole global batches, a few steps at a time."""

from collections.abc import Callable

import numpy as np

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.dealing import Shape
from lightning_sampling.engine.plans import BatchPlan

_SLOTS_AHEAD = 1 << 16


class Layout:
    """It asks `plan` for many steps at once. `until` gives the step at which a block must end."""

    def __init__(self, plan: BatchPlan, shape: Shape, until: Callable[[int, int], int]) -> None:
        self.plan, self._shape, self._until = plan, shape, until
        self._epoch, self._steps = -1, range(0)
        self._strata: Ints = np.zeros((0, 0), np.int64)

    def strata(self, epoch: int, start: int, stop: int) -> Ints:
        """A row for each step up to `stop`, or up to a change of the shares."""
        stop = min(stop, until := self._until(epoch, start))
        if epoch != self._epoch or start not in self._steps or stop > self._steps.stop:
            end = min(until, max(stop, start + _SLOTS_AHEAD // self._shape.batch))
            steps = np.arange(start, end)[:, None]
            slots = np.arange(self._shape.batch) + 0 * steps
            self._strata = np.broadcast_to(self.plan.strata(epoch, steps, slots), slots.shape)
            self._epoch, self._steps = epoch, range(start, end)
        return self._strata[start - self._steps.start : stop - self._steps.start]

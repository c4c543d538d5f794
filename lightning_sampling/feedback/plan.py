"""The batch plan of a sampler whose draws follow its losses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.dealing import Dealer
from lightning_sampling.engine.focus import Corrections
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Stream
from lightning_sampling.errors import SamplingError
from lightning_sampling.feedback.blocks import Blocks, Regroup, Stretch
from lightning_sampling.feedback.learners import Learners
from lightning_sampling.feedback.protocol import Losses
from lightning_sampling.feedback.queue import SKIPPED, LossQueue, Route

Moves = Mapping[tuple[int, int], Ints]
"""By an axis's old and new length, the old position of each new one, or -1."""

Stretches = Callable[[int, int, int], list[Stretch]]
"""The shares of an epoch's steps, from a start to a stop."""

_MOST_BLIND_STEPS = 8


def no_finite_loss(where: str) -> SamplingError:
    return SamplingError(
        f"Every per-sample value of {where} is NaN or infinite, so the sampler can learn nothing. "
        "Check how they are computed; if training has diverged, lower the learning rate."
    )


class AdaptivePlan:
    """Draws are planned for a block of `update_every` steps. A block sees the losses up to the end
    of the block before the last, so neither prefetching nor a checkpoint can change it.
    """

    def __init__(
        self,
        learners: Learners,
        stretches: Stretches,
        stream: Stream,
        strata: Strata,
        dealer: Dealer,
        update_every: int,
        regroup: Regroup | None = None,
    ) -> None:
        self.learners, self.update_every = learners, update_every
        self._stretches, self._strata, self._dealer = stretches, strata, dealer
        shape, self.stream = dealer.shape, stream
        self.blocks = Blocks(stream, strata, shape.batch, shape.key("blocks"), regroup)
        self._queue = LossQueue(dealer.replicas, shape.batch // dealer.replicas)
        self.reported = self._observed = 0
        """How many of the epoch's steps have had their losses reported."""
        self.non_finite = self._blind_steps = 0
        self.was_fed = False

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        number, rows = int(steps[0, 0]) // self.update_every, steps % self.update_every
        indices: Ints = self._block(number).batches.take(slots + rows * self._dealer.shape.batch)
        return indices

    def strata(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        strata: Ints = self._strata.codes[self.draw(epoch, steps, slots)]
        return strata

    def _block(self, number: int) -> Any:
        self._observe_until(min(self.reported, (number - 1) * self.update_every))
        self._plan_through(number)
        return self.blocks[number]

    def shares(self, epoch: int, step: int) -> Floats:
        """Those that the step was drawn with, or else the latest."""
        number, within = divmod(step, self.update_every)
        if (block := self.blocks.get(number)) is not None:
            later = [shares for start, shares in block.changes if start <= within]
            return np.asarray([block.probabilities, *later][-1])
        self.wait()
        return self._stretches(epoch, step, step + 1)[0].probabilities

    def corrections(self, step: int, indices: Ints) -> Floats:
        """As in `Corrections`, for samples of a step that has not yet been reported."""
        table = self.blocks[step // self.update_every].corrections
        return Corrections(*table).at(indices) if table else np.ones((len(indices), 2), np.float32)

    def end_of_block(self, step: int) -> int:
        return min((step // self.update_every + 1) * self.update_every, self._dealer.shape.steps)

    def report(self, values: Any, route: Route, order: Ints | None) -> None:
        """Take this rank's values for the oldest step that has had none."""
        if self.learners.output("train"):
            self._put(values, route, order)
        self.reported += 1
        if self._blind_steps >= _MOST_BLIND_STEPS:
            raise no_finite_loss(f"the last {self._blind_steps} steps")

    def _put(self, values: Any, route: Route, order: Ints | None) -> None:
        self._queue.put(values, route, order)

    def wait(self) -> None:
        """Finish the gathers that `report` started, and observe what they bring."""
        self._observe_until(self.reported)

    def settle(self) -> None:
        """Before a change from outside, fix every block that a prefetching loader may have seen."""
        self.wait()
        if self.reported:
            self._plan_through(self.reported // self.update_every + 1)

    def observe(self, source: str, losses: Losses) -> None:
        finite, self.was_fed = np.isfinite(losses.values), True
        self.non_finite += finite.size - int(np.count_nonzero(finite))
        if (usable := finite & (losses.values != SKIPPED)).any():
            self._blind_steps = 0
            self.learners.observe(source, losses if usable.all() else losses.where(usable))
        else:
            self._blind_steps += len(np.unique(losses.batches[~finite]))

    def jump(self, epoch: int, step: int) -> None:
        self.wait()
        if is_new := epoch != self.blocks.epoch:
            self.learners.start_epoch()
        if is_new or step == 0:
            self.blocks.start_epoch(epoch, again=not is_new)
        self.reported = self._observed = step

    def state_dict(self) -> dict[str, Any]:
        self.wait()
        return {
            "update_every": self.update_every,
            "non_finite": self.non_finite,
            "blocks": self.blocks.state_dict(),
            **self.learners.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.update_every, self.non_finite = state["update_every"], state["non_finite"]
        self.blocks.load_state_dict(state["blocks"])
        self.learners.load_state_dict(state)
        self.reported = self._observed = state["step"]

    def renumbered(self, state: Mapping[str, Any], moves: Moves) -> dict[str, Any]:
        """The state at the end of an epoch of other samples or strata, fitted to these."""
        fresh, blocks = self.state_dict(), state["blocks"]
        used = _renumbered(blocks["used"], fresh["blocks"]["used"], moves)
        kept = {"epoch": blocks["epoch"], "next": blocks["next"], "planned": {}}
        learned: dict[str, Any] = _renumbered(dict(state), self.learners.state_dict(), moves)
        return (
            fresh
            | learned
            | {
                "non_finite": state["non_finite"],
                "update_every": state["update_every"],
                "blocks": fresh["blocks"] | kept | {"used": used, "used_before": used},
            }
        )

    def _plan_through(self, number: int) -> None:
        while self.blocks.next <= number:
            start = self.blocks.next * self.update_every
            if start >= (stop := self.end_of_block(start)):
                return
            self.blocks.plan(self._stretches(self.blocks.epoch, start, stop))

    def _observe_until(self, step: int) -> None:
        """In order. Each block is planned before the losses that it must not see."""
        while self._observed < step:
            number, first = divmod(self._observed, self.update_every)
            count = min(step - self._observed, self.update_every - first)
            self._plan_through(number + 1)
            if self.learners.output("train"):
                self.observe("train", self._losses_of(self.blocks[number], first, count))
            self._observed += count
            self.blocks.forget_before(number)

    def _losses_of(self, block: Any, first: int, count: int) -> Losses:
        """In slot order, so that sums round alike on any number of ranks."""
        batches = block.batches[first : first + count]
        (steps, width), ranks = batches.shape, np.arange(self._dealer.replicas)[:, None]
        rows, indices = np.arange(steps)[:, None, None], batches.ravel()
        slots = self._dealer.slots(self.blocks.epoch, self._observed + rows, ranks)
        values = np.empty(batches.size)
        values[slots + rows * width] = self._queue.take(steps)
        kept = None if block.strata is None else block.strata[first : first + count].ravel()
        return Losses(
            values, self._strata_of(indices) if kept is None else kept, indices, rows.repeat(width)
        )

    def _strata_of(self, indices: Ints) -> Ints:
        """Focus has no use for them, which spares it a code for every sample."""
        if self.learners.shares_follow("train"):
            return self._strata.codes.take(indices)
        return np.zeros(len(indices), np.uint8)


def _renumbered(old: Any, fresh: Any, moves: Moves) -> Any:
    """An array with a row for each sample or stratum keeps the rows of those that remain."""
    if isinstance(old, dict):
        return {name: _renumbered(old.get(name, new), new, moves) for name, new in fresh.items()}
    if not isinstance(old, np.ndarray) or not np.ndim(fresh):
        return old
    if (origin := moves.get((len(old), len(fresh)))) is None or old.shape[1:] != fresh.shape[1:]:
        return old if old.shape == fresh.shape else fresh
    merged = fresh.copy()
    merged[origin >= 0] = old[origin[origin >= 0]]
    return merged

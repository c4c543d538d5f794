"""When, in a run, the shares change."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from lightning_sampling.engine.length import RunLength
from lightning_sampling.engine.schedules import Moment, needs_length
from lightning_sampling.engine.stages import Stages

_PARTS_OF_A_LONE_EPOCH = 100


@dataclass(frozen=True)
class Timeline:
    """For epochs of `steps` steps. `has_curve` says whether a lone epoch's shares move by step."""

    length: RunLength
    steps: int
    stages: Sequence[Stages]
    has_curve: bool

    def moment(self, epoch: int, step: int) -> int:
        """What schedules read at a step."""
        progress = self._stage_at(epoch, step)[0] if self.stages else 0
        if epoch or not (steps := self.length.steps) or not self.has_curve:
            return Moment(epoch, progress=progress) if self.stages else epoch
        parts, done = min(steps, _PARTS_OF_A_LONE_EPOCH), max(step - self.length.lead, 0)
        return Moment(epoch, min(done * parts // steps, parts - 1), parts, progress)

    def next_change(self, epoch: int, step: int) -> int:
        """The next step of the epoch at which a schedule moves, or its end."""
        moment, steps, end = self.moment(epoch, step), self.length.steps, self.steps
        if steps and isinstance(moment, Moment) and moment.part < moment.parts - 1:
            end = min(end, -(-(moment.part + 1) * steps // moment.parts) + self.length.lead)
        return min(end, step + self._stage_at(epoch, step)[1]) if self.stages else end

    def next_stage(self, epoch: int, step: int) -> int:
        """As `next_change`, but for the start of a stage alone, and not the pieces of a blend."""
        if not self.stages:
            return self.steps
        (batches, total), first = self._span, self._first_of(epoch)
        starts = (at - first for stages in self.stages for at in stages.first_steps(total))
        return min((at for at in starts if step < at < batches), default=self.steps)

    def stretches(self, epoch: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Where each run of steps with the same shares starts, and how long it is."""
        return _runs(partial(self.next_change, epoch), start, stop)

    def stage_parts(self, epoch: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """As `stretches`, but cut only where a stage begins."""
        return _runs(partial(self.next_stage, epoch), start, stop)

    def _stage_at(self, epoch: int, step: int) -> tuple[float, int]:
        """The progress of the run that stands for a step's stage, and the steps left in that."""
        (batches, total), first = self._span, self._first_of(epoch)
        if (now := first + min(step, batches - 1)) >= total:
            return 1, self.steps
        start, stop = self._changes[(at := bisect_right(self._changes, max(now, 0))) - 1 : at + 1]
        return (start + stop) / 2 / total, stop - now if stop < first + batches else self.steps

    def _first_of(self, epoch: int) -> int:
        """How many of the run's steps come before an epoch."""
        return epoch * self._span[0] - self.length.lead

    @cached_property
    def _span(self) -> tuple[int, int]:
        batches, total = self.length.span(self.steps)
        if total is None:
            raise needs_length("Stages")
        return batches, total

    @cached_property
    def _changes(self) -> list[int]:
        total = self._span[1]
        return sorted({total}.union(*(stages.changes(total) for stages in self.stages)))


def _runs(end_of: Callable[[int], int], start: int, stop: int) -> Iterator[tuple[int, int]]:
    while start < stop:
        end = min(end_of(start), stop)
        yield start, end - start
        start = end

"""How long a run is, for the schedules that span it."""

import math
from typing import NamedTuple


class RunLength(NamedTuple):
    """`steps` is set for a run that ends within its first epoch, or with it.

    A run that trains on only some `batches` of each epoch, or stops within one, gives those and the
    `total` of all epochs. Its position may `lead` the count of its steps; see `moved_to`.
    """

    epochs: int | None = None
    steps: int | None = None
    batches: int | None = None
    total: int | None = None
    lead: int = 0

    def span(self, steps_per_epoch: int) -> tuple[int, int | None]:
        """The steps of an epoch, and of the run."""
        batches = self.batches or steps_per_epoch
        return batches, self.total or (self.epochs and self.epochs * batches)

    def progress(self, steps_per_epoch: int, epoch: int, step: int) -> float:
        batches, total = self.span(steps_per_epoch)
        return (epoch * batches + step - self.lead) / total if total else 0

    def scaled(self, old_steps: int, new_steps: int) -> "RunLength":
        """As many epochs, each of another number of steps."""
        counts = self.steps, self.batches, self.total
        steps, batches, total = (n and max(n * new_steps // old_steps, 1) for n in counts)
        return RunLength(self.epochs, steps, batches, total)

    def moved_to(self, progress: float, steps_per_epoch: int, epoch: int, step: int) -> "RunLength":
        """The same run, with that progress at this position.

        On other devices, a token budget resumes at another step, which `max_steps` does not count.
        """
        batches, total = self.span(steps_per_epoch)
        lead = epoch * batches + step - round(progress * total) if total else 0
        return self._replace(lead=lead)


def length_under(
    max_epochs: int | None, max_steps: int, steps_per_epoch: int, limit: float, accumulate: int
) -> RunLength:
    """The arguments are a Trainer's. `limit` is a number of batches, or as a float, a part."""
    batches = (
        min(limit, steps_per_epoch) if isinstance(limit, int) else int(limit * steps_per_epoch)
    )
    batches = max(batches, 1)
    ends = [max_epochs * batches] if max_epochs is not None and max_epochs > 0 else []
    if max_steps > 0:
        whole, rest = divmod(max_steps, math.ceil(batches / accumulate))
        ends.append(whole * batches + rest * accumulate)
    if (total := min(ends, default=None)) is None:
        return RunLength()
    return RunLength(-(-total // batches), total if total <= batches else None, batches, total)

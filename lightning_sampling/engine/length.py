"""How long a run is, for the schedules that span it."""

from typing import NamedTuple


class RunLength(NamedTuple):
    """`steps` is set for a run that ends within its first epoch, or with it.

    A run that trains on only some `batches` of each epoch, or stops within one, gives those and the
    `total` of all epochs.
    """

    epochs: int | None = None
    steps: int | None = None
    batches: int | None = None
    total: int | None = None

    def span(self, steps_per_epoch: int) -> tuple[int, int | None]:
        """The steps of an epoch, and of the run."""
        batches = self.batches or steps_per_epoch
        return batches, self.total or (self.epochs and self.epochs * batches)

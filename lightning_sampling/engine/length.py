"""How long a run is, for the schedules that span it."""

from typing import NamedTuple


class RunLength(NamedTuple):
    """`steps` is set for a run that ends within its first epoch, or with it."""

    epochs: int | None = None
    steps: int | None = None

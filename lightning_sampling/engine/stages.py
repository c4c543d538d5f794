"""Values for the parts of a run, and a cap on how often a source is seen."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Floats
from lightning_sampling.errors import SamplingError, number

_BLEND_PIECES = 100


class Stages:
    """Maps the part of the run at which a stage begins to its value.

    With `blend`, the value moves in a line from each stage's to the next's, in 100 steps.

    >>> [Stages({0: 1, 0.5: 3}, blend=blend).at(0.25) for blend in (False, True)]
    [1, 2.0]
    """

    def __init__(self, stages: Mapping[Any, Any], blend: bool = False) -> None:
        pairs = {number("A stage's start", _part(at), most=1): v for at, v in stages.items()}
        if 0 not in pairs:
            raise SamplingError(
                "Stages needs a value for the run's start: {0: first, 0.8: second}."
            )
        self.starts, self.blend = sorted(pairs), bool(blend)
        self.values = [pairs[start] for start in self.starts]

    def map(self, convert: Callable[[Any], Any]) -> "Stages":
        return Stages(dict(zip(self.starts, map(convert, self.values), strict=True)), self.blend)

    def at(self, progress: float) -> Any:
        stage = bisect_right(self.starts, progress) - 1
        if not self.blend or stage == len(self.starts) - 1:
            return self.values[stage]
        (start, stop), (old, new) = self.starts[stage : stage + 2], self.values[stage : stage + 2]
        return old + (new - old) * ((progress - start) / (stop - start))

    def first_steps(self, total: int) -> set[int]:
        """Those of the stages, in a run of so many steps."""
        return {_nearest_step(part, total) for part in self.starts}

    def changes(self, total: int) -> set[int]:
        """The steps from which the value is another."""
        blends = pairwise(self.starts) if self.blend else ()
        parts = (part for ends in blends for part in np.linspace(*ends, _BLEND_PIECES + 1).tolist())
        return self.first_steps(total) | {_nearest_step(part, total) for part in parts}

    def __repr__(self) -> str:
        stages = dict(zip(self.starts, self.values, strict=True))
        return f"Stages({stages}{', blend=True' * self.blend})"


def _nearest_step(part: float, total: int) -> int:
    return math.floor(part * total + 0.5)


def _part(start: Any) -> Any:
    """JSON and some command lines can only give a key as text."""
    return float(start) if isinstance(start, str) and start.replace(".", "", 1).isdigit() else start


def capping_factors(shares: Floats, draws: Floats, most: Floats) -> Floats:
    """What to scale each source's share by, so that none gets over `most` draws in a run that makes
    `draws` under each row of `shares`. The others take up the surplus in proportion.

    With equal shares, this is UniMax (Chung et al., ICLR 2023).
    """
    factors = np.ones(len(most))
    for _ in range(10_000):
        scaled = shares * factors
        used = (draws / scaled.sum(axis=1)) @ scaled
        room = np.divide(most, used, out=np.full(len(most), np.inf), where=used > 0)
        if (used <= most + 1e-3).all():
            return factors
        if (factors := np.minimum(factors * room, 1)).max() < 1e-12:
            break
    raise SamplingError(
        f"The run makes {draws.sum():,.0f} draws, which the sources that have a share cannot give "
        "within max_repeats. Raise it, or shorten the run."
    )

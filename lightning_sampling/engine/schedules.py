"""Values that change with the epoch, for `mix` and `power`.

The curves are those of Kang et al., "Decoupling Representation and Classifier for Long-Tailed
Recognition" (ICLR 2020), and of its reference implementation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from lightning_sampling.engine.stages import Stages
from lightning_sampling.errors import (
    SamplingError,
    number,
    one_of,
    positive_number,
    whole_number,
)

Curve = Callable[[int, int], float]
ScheduleLike = float | Sequence[float] | str | Curve | Stages


def _progress(epoch: int, epochs: int) -> float:
    """0 in the first epoch and 1 from the last on. A lone epoch is the last."""
    return 1.0 if epoch >= epochs - 1 else epoch / (epochs - 1)


def _third(epoch: int, epochs: int) -> tuple[int, float]:
    """Which third of the run an epoch is in, and the progress through that third."""
    if epoch >= epochs - 1:
        return 2, 1.0
    third = 3 * epoch // epochs
    start, stop = (math.ceil(part * epochs / 3) for part in (third, third + 1))
    return third, _progress(epoch - start, stop - start)


@dataclass(frozen=True)
class Linear:
    """One ramp from 0 to 1. A `bend` above 1 rises sooner, and one below 1 later.

    >>> [Linear(bend=4)(epoch, 5) for epoch in (0, 2, 4, 9)]
    [0.0, 0.8, 1.0, 1.0]
    """

    bend: float = 1.0

    def __post_init__(self) -> None:
        positive_number("bend", self.bend)

    def __call__(self, epoch: int, epochs: int) -> float:
        ramp = self._ramp(epoch, epochs)
        return self.bend * ramp / (1 - ramp + self.bend * ramp)

    def _ramp(self, epoch: int, epochs: int) -> float:
        return _progress(epoch, epochs)


class Sawtooth(Linear):
    """Three rising ramps."""

    def _ramp(self, epoch: int, epochs: int) -> float:
        return _third(epoch, epochs)[1]


class Triangle(Linear):
    """Three ramps, the middle one falling."""

    def _ramp(self, epoch: int, epochs: int) -> float:
        third, ramp = _third(epoch, epochs)
        return 1 - ramp if third == 1 else ramp


@dataclass(frozen=True)
class Switch:
    """0 until the part `at` of the run is over, and then 1."""

    at: float = 0.6

    def __post_init__(self) -> None:
        number("at", self.at, most=1)

    def __call__(self, epoch: int, epochs: int) -> float:
        return float(epoch >= int(self.at * epochs))


@dataclass(frozen=True)
class _Stepwise:
    gap: int = 1

    def __post_init__(self) -> None:
        whole_number("gap", self.gap)


class Halving(_Stepwise):
    """1, 1/2, 1/4, ..., each held for `gap` epochs."""

    def __call__(self, epoch: int, epochs: int) -> float:
        return 0.5 ** (epoch // self.gap)


class Harmonic(_Stepwise):
    """1, 1/2, 1/3, ..., each held for `gap` epochs."""

    def __call__(self, epoch: int, epochs: int) -> float:
        return 1 / (1 + epoch // self.gap)


@dataclass(frozen=True)
class Geometric:
    """From 1 down to `1 / root`, by a constant factor an epoch."""

    root: float = 2.0

    def __post_init__(self) -> None:
        number("root", self.root, least=1)

    def __call__(self, epoch: int, epochs: int) -> float:
        return float(self.root ** -_progress(epoch, epochs))


NAMED: dict[str, Curve] = {
    type(curve).__name__.lower(): curve
    for curve in (Linear(), Sawtooth(), Triangle(), Switch(), Halving(), Harmonic(), Geometric())
}


class Moment(int):
    """An epoch, and the `progress` of the run at one of its steps, which `Stages` follow.

    If it is the run's only epoch, it may be in the `part`-th of its `parts`, which curves follow.
    """

    part, parts, progress = 0, 0, 0.0

    def __new__(cls, epoch: int, part: int = 0, parts: int = 0, progress: float = 0) -> "Moment":
        moment = super().__new__(cls, epoch)
        moment.part, moment.parts, moment.progress = part, parts, progress
        return moment


def staged_value(stages: Stages, epoch: int, epochs: int | None) -> Any:
    if isinstance(epoch, Moment):
        return stages.at(epoch.progress)
    return stages.at(epoch / epochs if epochs else 0)


def needs_length(what: str) -> SamplingError:
    return SamplingError(
        f"{what} needs the length of the run: pass epochs=... to the sampler or to preview(), or "
        "give the Trainer max_epochs or max_steps. Outside our DataModules, max_epochs=1000 does "
        "not count, since Lightning also fills that in for no limit."
    )


class Schedule:
    """An option given as a number, a list with a value an epoch, a curve, its name, or `Stages`."""

    def __init__(self, name: str, given: ScheduleLike, most: float = math.inf) -> None:
        self._name, self._most = name, most
        self._curve: Curve | None = None
        self._values: list[float] = []
        self.stages: Stages | None = None
        if isinstance(given, Stages):
            self.stages = given.map(lambda value: number(name, value, 0, most))
        elif isinstance(given, str):
            self._curve = NAMED[one_of(name, given, NAMED)]
        elif callable(given):
            self._curve = given
        else:
            values = [given] if given is None or isinstance(given, Real | float | int) else given
            self._values = [number(name, value, 0, most) for value in values]
            if not self._values:
                raise SamplingError(f"{name} is an empty list: give one value an epoch.")

    @property
    def is_constant(self) -> bool:
        return len(set(self._values)) == 1

    @property
    def spans_the_run(self) -> bool:
        return isinstance(self._curve, Linear | Switch | Geometric)

    def at(self, epoch: int, epochs: int | None) -> float:
        if self.stages is not None:
            return float(staged_value(self.stages, epoch, epochs))
        if self._curve is None:
            return self._values[min(epoch, len(self._values) - 1)]
        if isinstance(epoch, Moment) and epoch.parts and self.spans_the_run:
            return self.at(epoch.part, epoch.parts)
        if epochs is None and not isinstance(self._curve, _Stepwise):
            raise needs_length(f"{self._name}={self}")
        return number(self._name, self._curve(epoch, epochs or 1), 0, self._most)

    def __str__(self) -> str:
        """The same text in every process: it is part of the sampler's fingerprint."""
        if self.stages is not None:
            return repr(self.stages)
        if self._curve is None:
            return str(self._values[0] if self.is_constant else self._values)
        if isinstance(self._curve, Linear | Switch | _Stepwise | Geometric):
            return repr(self._curve)
        return "a custom curve"

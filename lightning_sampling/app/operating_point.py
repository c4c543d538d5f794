"""Choose the probability from which to say yes, on validation data and for a stated aim."""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lightning_sampling.errors import SamplingError, number, positive_number

_MOST_POINTS = 10_000
_FEW_POSITIVES = 30


class Curve(NamedTuple):
    """From the highest threshold down, the positives and the negatives that reach each.

    Only a threshold just below a positive can be the best, so no others are kept.
    """

    thresholds: Tensor
    hits: Tensor
    false_alarms: Tensor
    negatives: int

    @classmethod
    def of(cls, chances: Tensor, is_positive: Tensor) -> Self | None:
        """None unless there are positives and negatives."""
        if is_positive.all() or not is_positive.any():
            return None
        levels, level_of, sizes = torch.unique(chances, return_inverse=True, return_counts=True)
        positives = torch.bincount(level_of[is_positive], minlength=len(levels)).flip(0)
        levels, hits, flagged = levels.flip(0), positives.cumsum(0), sizes.flip(0).cumsum(0)
        # Half way to the next sample, in log odds, leaves the most room on both sides.
        below = torch.cat([levels[1:], levels[-1:]])
        halfway = ((levels.double().logit(1e-38) + below.double().logit(1e-38)) / 2).sigmoid()
        thresholds = torch.where((halfway.float() > below) & (halfway < levels), halfway, levels)
        kept = positives.nonzero()[:, 0]
        kept = kept[torch.linspace(0, len(kept) - 1, min(len(kept), _MOST_POINTS)).round().long()]
        negatives = int(flagged[-1] - hits[-1])
        return cls(thresholds[kept].float(), hits[kept], (flagged - hits)[kept], negatives)

    @property
    def precision(self) -> Tensor:
        return self.hits.double() / (self.hits + self.false_alarms)

    @property
    def recall(self) -> Tensor:
        return self.hits.double() / self.hits[-1]


@dataclass(frozen=True)
class Target:
    """At most one aim; with none, the best balanced accuracy.

    Args:
        precision: the most recall at this precision or more.
        recall: the highest threshold that gives this recall.
        miss_cost: the least cost, if a miss costs this many false alarms.
        value: this very threshold.
    """

    precision: float | None = None
    recall: float | None = None
    miss_cost: float | None = None
    value: float | None = None

    def __post_init__(self) -> None:
        if len(self.given) > 1:
            raise SamplingError(f"Give the threshold one aim, not {' and '.join(self.given)}.")
        for name, aim in self.given.items():
            if name == "miss_cost":
                positive_number(name, aim)
            else:
                number(name, aim, most=1)

    @property
    def given(self) -> dict[str, float]:
        return {name: aim for name, aim in asdict(self).items() if aim is not None}

    def __str__(self) -> str:
        if self.miss_cost is not None:
            return f"a miss that costs {self.miss_cost:g} false alarms"
        aims = [f"{100 * aim:g}% {name}" for name, aim in self.given.items()]
        return aims[0] if aims else "balanced accuracy"

    def threshold(self, curve: Curve | None, frequency: float) -> float:
        """Without a curve, it is what would be best for probabilities that are calibrated."""
        if self.value is not None:
            return self.value
        if curve is None:
            return frequency if self.miss_cost is None else 1 / (1 + self.miss_cost)
        point = self._point(curve)
        return math.inf if point is None else float(curve.thresholds[point])

    def doubt(self, curve: Curve | None) -> str | None:
        """Why the validation data do not bear the threshold out, if they do not."""
        if self.value is not None:
            return None
        if curve is None:
            return "the validation set lacks positives or negatives, so it was not tuned"
        if (point := self._point(curve)) is None:
            return "on the validation set, it is cheapest to flag nothing"
        if self.precision is not None and curve.precision[point] < self.precision:
            return f"none reaches it; the best has {curve.precision[point]:.1%} on validation data"
        # Even if n trials all succeed, the rate may be as low as 1 - 3 / n.
        rate = self.precision or self.recall or 0
        needed = max(math.ceil(round(3 / max(1 - rate, 1e-3), 6)), _FEW_POSITIVES)
        positives = int(curve.hits[-1 if self.precision is None else point])
        if positives < needed:
            return f"it rests on {positives:,} validation positives, too few; {needed:,} would do"
        return None

    def _point(self, curve: Curve) -> int | None:
        """None to flag nothing."""
        if self.precision is not None:
            reached = curve.precision >= min(self.precision, float(curve.precision.max()))
            return int(reached.nonzero()[-1])
        if self.recall is not None:
            return int((curve.recall >= self.recall).nonzero()[0])
        gains = curve.hits.double() * (self.miss_cost or curve.negatives / int(curve.hits[-1]))
        gains -= curve.false_alarms
        return None if self.miss_cost and gains.max() < 0 else int(gains.argmax())

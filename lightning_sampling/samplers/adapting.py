"""The base of the samplers whose sources' or labels' shares can grow with their losses."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Floats, checksum
from lightning_sampling.engine.strata import Strata
from lightning_sampling.errors import SamplingError, number, one_of
from lightning_sampling.feedback.difficulty import RecentDifficulty, ValidationDifficulty
from lightning_sampling.samplers.options import StratumOptions
from lightning_sampling.samplers.source_mix import per_source
from lightning_sampling.samplers.stratified import StratifiedSampler

_USUAL_FLOOR = 0.25


class AdaptingSampler(StratifiedSampler):
    """A stratum's share is its base share times `loss ** adapt`, above a floor.

    Args:
        adapt: how strongly the shares follow the losses. At 1, twice the loss is twice the weight.
        adapt_source: whether those are recent `"train"` losses, or the latest `"validation"`'s.
        adapt_target: the loss that is good enough: one number, a list, or a mapping by name. The
            factor is then `max(loss / adapt_target, 1) ** adapt`.
        adapt_floor: the part of its base share that every stratum keeps.
    """

    def __init__(
        self,
        strata: Strata,
        names: Sequence[str],
        size: int,
        *,
        adapt: float = 0,
        adapt_source: str = "train",
        adapt_target: Any = None,
        adapt_floor: float = _USUAL_FLOOR,
        **options: Unpack[StratumOptions],
    ) -> None:
        super().__init__(strata, size, **options)
        self.names, self.adapt = list(names), number("adapt", adapt)
        self.adapt_source = one_of("adapt_source", adapt_source, ("train", "validation"))
        self.adapt_floor = number("adapt_floor", adapt_floor, least=0.01, most=1)
        has_targets = adapt_target is not None
        self._targets = per_source("adapt_target", adapt_target, names) if has_targets else None
        if self._targets is not None and not self._targets.all():
            raise SamplingError("adapt_target must be above 0, since losses are divided by it.")
        if self.adapt:
            kind = RecentDifficulty if adapt_source == "train" else ValidationDifficulty
            self._losses = kind(strata, "raw")
            self.learn_from(self._losses)
        elif has_targets or adapt_source != "train":
            raise SamplingError("adapt_target and adapt_source need adapt, such as adapt=2.")

    def stratum_losses(self) -> Floats:
        """What the shares follow, in the order of `names`. NaN where there has been none."""
        if not self.adapt:
            raise SamplingError(
                "The sampler keeps no losses: give it adapt, or use SamplingMonitor."
            )
        self.wait_for_losses()
        return np.where(self._losses.is_measured, self._losses.means(), np.nan)

    def _shares_with_feedback(self, epoch: int) -> Floats:
        base = self.shares(epoch)
        if not self.adapt or not (known := self._losses.is_measured & (base > 0)).any():
            return base
        losses, targets = self._losses.means(), self._targets
        need = np.maximum(losses, 0) if targets is None else np.maximum(losses / targets, 1)
        need = np.where(known, need, np.average(need[known], weights=base[known]))
        raised = base * (need / need.max()) ** self.adapt if need.any() else base
        floor = self.adapt_floor
        shares: Floats = floor * base / base.sum() + (1 - floor) * raised / raised.sum()
        return shares

    def _stratum_names(self) -> list[str]:
        return self.names

    def fingerprint(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("adapt", "adapt_source", "adapt_floor")}
        own["adapt_target"] = (
            None if self._targets is None else f"checksum {checksum(self._targets)}"
        )
        return super().fingerprint() | (own if self.adapt else {})

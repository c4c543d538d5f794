"""Several training loaders, each of which runs through epochs of its own."""

import math
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer

from lightning_sampling.engine.length import RunLength
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.ranks import check_samplers_agree
from lightning_sampling.integrations.lightning.trainers import reload_period, run_length
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.shuffle import ShuffleSampler


class SeveralLoaders:
    """Lightning starts a short loader again within an epoch, and all at each epoch's start.
    Ours go on from where they were. The Trainer's own position is kept by `clock`."""

    def __init__(self) -> None:
        self.clock = ShuffleSampler([0], batch_size=1, seed=0, num_replicas=1, rank=0)
        self.samplers: dict[str, GlobalBatchSampler] = {}

    def follow(
        self, trainer: Trainer, loaders: Mapping[str, Any], saved: Mapping[str, Any] | None
    ) -> None:
        """Give new samplers the `saved` states, or else those of their forerunners."""
        if private.combination_mode(trainer) == "max_size":
            raise SamplingError(
                "A CombinedLoader in the mode 'max_size' cannot be resumed. Return the loaders "
                "themselves, or use 'max_size_cycle' or 'min_size'."
            )
        old, self.samplers = self.samplers, {k: v.batch_sampler for k, v in loaders.items()}
        if len(set(map(id, self.samplers.values()))) < len(loaders):
            raise SamplingError("Two training loaders share a sampler: give each its own.")
        if saved is not None:
            _check_names(saved.get("loaders", {}), loaders)
            self.clock.load_state_dict(saved)
        for name, sampler in self.samplers.items():
            sampler.cursor.has_own_epochs = True
            if sampler is old.get(name) and saved is None:
                continue
            check_samplers_agree(trainer, sampler)
            if sampler.epoch or sampler.step:
                sampler.cursor.seek(0, 0)
            sampler.prepare(_own_length(trainer, len(sampler)), prefetch=0)
            if saved is not None:
                _hand_over(trainer, saved["loaders"][name], sampler)
            elif name in old and trainer.global_step:
                _hand_over(trainer, old[name].state_dict(), sampler)

    def state_dict(self) -> dict[str, Any]:
        return {"loaders": {name: sampler.state_dict() for name, sampler in self.samplers.items()}}


def _check_names(saved: Mapping[str, Any], loaders: Mapping[str, Any]) -> None:
    if saved.keys() != loaders.keys():
        raise SamplingError(
            f"Cannot resume: the training loaders are {listing(loaders)} here, but "
            f"{listing(saved) or 'one'} in the checkpoint. Undo the change."
        )


def _own_length(trainer: Trainer, steps: int) -> RunLength:
    """As many of its own epochs as the run has steps for."""
    longest = private.combined_length(trainer)
    total = (
        run_length(trainer, longest or 2**40).total if longest or trainer.max_steps > 0 else None
    )
    if total is None:
        return RunLength()
    return RunLength(math.ceil(total / steps), total if total <= steps else None, steps, total)


def _hand_over(trainer: Trainer, state: Mapping[str, Any], sampler: GlobalBatchSampler) -> None:
    """A reloaded loader whose data have changed begins its next epoch."""
    sampler.adopt_defaults(state["fingerprint"])
    if reload_period(trainer) and sampler.fingerprint() != state["fingerprint"]:
        sampler.take_over(state)
    else:
        sampler.load_state_dict(state)

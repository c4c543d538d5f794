"""Several training loaders, each of which runs through epochs of its own."""

import math
from collections.abc import Mapping
from typing import Any

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.engine.length import RunLength
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.ranks import check_samplers_agree
from lightning_sampling.integrations.lightning.resuming import hand_over
from lightning_sampling.integrations.lightning.trainers import run_length
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.shuffle import ShuffleSampler
from lightning_sampling.samplers.state import to_stored


class SeveralLoaders:
    """Lightning starts a short loader again within an epoch, and all at each epoch's start.
    Ours go on from where they were. The Trainer's own position is kept by `clock`."""

    def __init__(self) -> None:
        self.clock = ShuffleSampler([0], batch_size=1, seed=0, num_replicas=1, rank=0)
        self.samplers: dict[str, GlobalBatchSampler] = {}
        self._rows: dict[str, Ints | None] = {}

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
            sampler.set_apart(name)
            check_samplers_agree(trainer, sampler)
            if sampler.epoch or sampler.step:
                sampler.cursor.seek(0, 0)
            sampler.prepare(own_length(trainer, len(sampler)), prefetch=0)
            state = None if saved is None else saved["loaders"][name]
            self._rows[name] = hand_over(
                trainer, loaders[name], state, old.get(name), self._rows.get(name), self.clock
            )

    def state_dict(self) -> dict[str, Any]:
        states = {
            name: sampler.state_dict() | {"rows": to_stored(self._rows[name])}
            for name, sampler in self.samplers.items()
        }
        return {"loaders": states}


def _check_names(saved: Mapping[str, Any], loaders: Mapping[str, Any]) -> None:
    if saved.keys() != loaders.keys():
        raise SamplingError(
            f"Cannot resume: the training loaders are {listing(loaders)} here, but "
            f"{listing(saved) or 'one'} in the checkpoint. Undo the change."
        )


def own_length(trainer: Trainer, steps: int, optimisers: float = 0) -> RunLength:
    """As many of its own epochs as the run has steps for."""
    if (longest := private.combined_length(trainer)) is None:
        # Lightning then reads every loader a batch ahead, across the end of its epoch too.
        raise SamplingError(
            "A training loader beside ours has no length, so ours could not be resumed. Give it, "
            "or its IterableDataset, a __len__."
        )
    if (total := run_length(trainer, longest, optimisers).total) is None:
        return RunLength()
    return RunLength(math.ceil(total / steps), total if total <= steps else None, steps, total)

"""Evaluate on unequal shards, with every rank in every step and each sample counted once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from lightning_sampling.integrations.lightning.ranks import is_sharded
from lightning_sampling.integrations.lightning.stand_in import undone
from lightning_sampling.integrations.lightning.trainers import evaluation_loaders
from lightning_sampling.integrations.lightning.uneven_gathers import uneven_gathers
from lightning_sampling.samplers.evaluation import EvaluationSampler


class UnevenShards(ExitStack):
    """Patches the running evaluation loop if its shards are uneven, until it is closed.

    A rank that has run out of samples steps on a stand-in, and that step is then undone.
    """

    def __init__(self, trainer: Any) -> None:
        super().__init__()
        self._trainer, self._loop = trainer, trainer._active_loop
        found = (getattr(loader, "sampler", None) for loader in evaluation_loaders(trainer))
        self._uneven = {
            at: sampler
            for at, sampler in enumerate(found)
            if isinstance(sampler, EvaluationSampler) and sampler.is_uneven
        }
        self._is_stand_in = self._gathers_unevenly = False
        if self._uneven:
            name = "_predict_step" if trainer.predicting else "_evaluation_step"
            self._lightnings_step = getattr(self._loop, name)
            self.enter_context(mock.patch.object(self._loop, name, self._step))

    def _step(self, batch: Any, step: int, loader: int, iterator: Any) -> None:
        sampler = self._uneven.get(loader)
        if sampler is not None and step >= sampler.first_uneven_step and not self._gathers_unevenly:
            self.enter_context(uneven_gathers(self._trainer.strategy, lambda: self._is_stand_in))
            self._gathers_unevenly = True
        if sampler is None or step < len(sampler):
            self._lightnings_step(batch, step, loader, iterator)
        elif not self._trainer.predicting or is_sharded(self._trainer):
            # Lightning's own ranks predict unequal numbers of batches, so only shards wait there.
            with self._standing_in(loader):
                self._lightnings_step(batch, step, loader, iterator)
        for result in self._logged_sums():
            # Lightning averages the sample count over ranks, and an integer would be truncated.
            if result.meta.is_mean_reduction:
                result.cumulated_batch_size = result.cumulated_batch_size.to(result.value.dtype)

    @contextmanager
    def _standing_in(self, loader: int) -> Iterator[None]:
        trainer, model = self._trainer, self._trainer.lightning_module
        sums = {id(result): result.metric_state for result in self._logged_sums()}
        self._is_stand_in = True
        with undone(model, trainer.callbacks), ExitStack() as hidden:
            if trainer.predicting:  # Nothing may keep or write this prediction.
                hidden.enter_context(mock.patch.object(trainer, "callbacks", []))
                hidden.enter_context(mock.patch.object(self._loop, "_return_predictions", False))
            yield
        self._is_stand_in = False
        for result in self._logged_sums():
            vars(result).update(sums.get(id(result)) or _initial_state(result))

    def _logged_sums(self) -> list[Any]:
        results = {} if self._trainer.predicting else self._loop._results
        return [result for result in results.values() if result.is_tensor]


def _initial_state(result: Any) -> dict[str, Any]:
    return {
        name: value.to(result.value.device, copy=True) for name, value in result._defaults.items()
    }

"""Keep what each sample's loss was, and which samples were in each step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_sampling.engine.arrays import CHUNK, Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.bases import Callback, LightningModule, Trainer
from lightning_sampling.integrations.lightning.private import fit_loop
from lightning_sampling.integrations.lightning.ranks import gather_objects
from lightning_sampling.integrations.lightning.reported import offered_losses
from lightning_sampling.integrations.lightning.trainers import (
    named_loader,
    own_training_loaders,
    reload_period,
)
from lightning_sampling.labels.rows import positions_in, row_identities
from lightning_sampling.reporting.draw_log import DrawLog, Draws
from lightning_sampling.reporting.sample_losses import LOSSES_KEY, SampleLosses
from lightning_sampling.samplers.own_sources import OwnSourcesSampler
from lightning_sampling.samplers.state import from_stored, to_stored

_MOST_WAITING = 32


class _Batch(NamedTuple):
    step: int
    indices: Ints
    losses: torch.Tensor


class SampleHistory(Callback):
    """With any sampler, `losses` sums up each sample's "per_sample_loss", and `draws` says which
    samples were in a step.

    Args:
        folder: where `draws` is written, at 8 bytes a draw. By default, nowhere.
        loader: among several training loaders, the key or position of the one to follow. By
            default, the first.
    """

    def __init__(self, folder: str | Path | None = None, loader: object = None) -> None:
        self.losses = SampleLosses(0)
        self._log = None if folder is None else DrawLog(Path(folder).absolute())
        self._key = "" if loader is None else str(loader)
        self._rewind_to: Mapping[str, Any] | None = None
        self._must_rewind = False
        self._waiting: list[_Batch] = []
        self._sampler: object = None
        self._rows: Ints | None = None

    @property
    def draws(self) -> DrawLog:
        if self._log is None:
            raise SamplingError("No draws were kept: train with SampleHistory(folder).")
        return self._log

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.global_step:
            self.losses, self._waiting, self._rows = SampleLosses(0), [], None
            self._sampler = None
            self._rewind_to, self._must_rewind = None, True

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        saved = checkpoint.get(LOSSES_KEY, {}).get(self._key)
        if saved is not None and trainer.state.fn == "fit":
            self.losses.load_state_dict(saved["losses"])
            self._rewind_to, self._must_rewind = saved["log"], True
            self._rows = from_stored(saved["rows"])

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        mark = None if self._log is None else self._log.mark()
        state = {"losses": self.losses.state_dict(), "rows": to_stored(self._rows)}
        state["log"] = self._rewind_to if self._must_rewind else mark
        checkpoint.setdefault(LOSSES_KEY, {})[self._key] = state

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._loader(trainer)
        self._rewind(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._rewind(trainer)  # There may have been nothing left to train.

    def _rewind(self, trainer: Trainer) -> None:
        if self._must_rewind and (log := self._log_to_write(trainer)) is not None:
            log.rewind(self._rewind_to)
        self._must_rewind = False

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        name, loader = self._loader(trainer)
        sampler = loader.sampler
        if sampler is not self._sampler:
            self._follow(trainer, loader)
        indices = loader.recent_indices[sampler.step - 1]
        if (losses := offered_losses(trainer, outputs, name, len(indices))) is None:
            losses = torch.full(indices.shape, torch.nan)
        if isinstance(sampler, OwnSourcesSampler):
            indices = sampler.in_all_sources(indices)
        self._waiting.append(_Batch(fit_loop.steps_ended(trainer), indices, losses))
        if len(self._waiting) >= min(_MOST_WAITING, CHUNK / sampler.draws_a_step):
            self.pool_ranks(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.pool_ranks(trainer)

    on_train_epoch_end = on_train_end = on_validation_start

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if trainer.world_size > 1 or self._sampler is None:  # Other ranks may never come.
            return
        self.pool_ranks(trainer)
        if trainer.training and (log := self._log_to_write(trainer)) is not None:
            loader = self._loader(trainer)[1]
            if (indices := loader.recent_indices.get(loader.sampler.step)) is not None:
                # The batch that raised it can be looked up, until a resume does it again.
                self._rewind_to, self._must_rewind = log.mark(), True
                draws = Draws(indices, np.full(len(indices), np.nan))
                log.append([fit_loop.steps_ended(trainer)], np.array([len(indices)]), draws)

    def pool_ranks(self, trainer: Trainer) -> None:
        """Take in the batches that have waited on their devices. All ranks call this together."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        steps, indices, losses = zip(*waiting, strict=True)
        values = torch.cat([each.to(trainer.strategy.root_device) for each in losses]).cpu().numpy()
        own = np.array([*map(len, indices)]), np.concatenate(indices), values
        sizes, drawn, found = zip(*gather_objects(trainer, own), strict=True)
        batch_of = np.concatenate([np.arange(len(steps)).repeat(each) for each in sizes])
        order = batch_of.argsort(kind="stable")
        draws = Draws(np.concatenate(drawn)[order], np.concatenate(found)[order])
        self.losses.add(*draws)
        if (log := self._log_to_write(trainer)) is not None:
            log.append(steps, np.sum(sizes, axis=0), draws)

    def _loader(self, trainer: Trainer) -> tuple[str, Any]:
        name = self._key or next(iter(own_training_loaders(trainer)), None)
        return named_loader(trainer, name, "SampleHistory")

    def _log_to_write(self, trainer: Any) -> DrawLog | None:
        return self._log if trainer.is_global_zero and not trainer.fast_dev_run else None

    def _follow(self, trainer: Trainer, loader: Any) -> None:
        """Fit the losses to a new loader. A reload may have moved rows, or added some."""
        sampler = self._sampler = loader.sampler
        size = sampler.size_of_all if isinstance(sampler, OwnSourcesSampler) else sampler.size
        can_move = reload_period(trainer) and size == sampler.size
        old, self._rows = self._rows, row_identities(loader.dataset) if can_move else None
        if old is not None and self._rows is not None:
            self.losses.renumber(positions_in(old, self._rows))
        elif len(self.losses) != size:
            self.losses = SampleLosses(size)

"""The callback that feeds the sampler, moves it across epochs, and keeps it in checkpoints."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from torch.utils.data import DataLoader

from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.ranks import (
    check_ranks_agree,
    data_parallel_group,
    gather_objects,
)
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler
from lightning_sampling.samplers.priority import ClassPrioritySampler

CHECKPOINT_KEY = "lightning_sampling"
"""The sampler's state has a key of its own, which no renamed class can lose."""


def training_sampler(trainer: Trainer) -> GlobalBatchSampler | None:
    loaders = private.training_loaders(trainer)
    samplers = [getattr(loader, "batch_sampler", None) for loader in loaders]
    ours = [sampler for sampler in samplers if isinstance(sampler, GlobalBatchSampler)]
    if ours and len(loaders) > 1:
        raise SamplingError(
            f"train_dataloader returns {len(loaders)} loaders, whose position cannot be resumed. "
            "Return one, over a ConcatDataset, and mix its parts with ConcatSampler."
        )
    if ours and isinstance(loaders[0], DataLoader) and loaders[0].num_workers:
        raise SamplingError(
            "A DataLoader's workers start before a resumed Trainer sets the epoch. "
            "Use SamplingLoader or SamplingDataModule, which take num_workers too."
        )
    return ours[0] if ours else None


class SamplingCallback(Callback):
    """Forwards per-sample losses from all ranks, sets the epoch, and checkpoints the sampler.

    The DataModule and the loaders attach one, so there is rarely a need to name it.
    """

    def __init__(self) -> None:
        self.sampler: GlobalBatchSampler | None = None
        self._saved: Mapping[str, Any] | None = None
        self._saw_setup = False
        self._trained = 0
        self._validated = False
        self._validation: list[tuple[torch.Tensor, Any]] = []

    @classmethod
    def attach(cls, trainer: Trainer) -> None:
        """Put the callback first: a checkpoint callback ahead of it would save a stale sampler."""
        if private.is_tuning(trainer):
            return
        callbacks: list[Callback] = vars(trainer)["callbacks"]
        ours = (
            next((callback for callback in callbacks if isinstance(callback, cls)), None) or cls()
        )
        vars(trainer)["callbacks"] = [ours, *(other for other in callbacks if other is not ours)]

    # Checkpoints

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._saw_setup = True
        if stage == TrainerFn.FITTING:
            self._saved = None

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == TrainerFn.FITTING:
            self._saved = checkpoint.get(CHECKPOINT_KEY)
        data = _datamodule(trainer)
        if (key := getattr(data, "checkpoint_key", None)) in checkpoint:
            data.load_state_dict(checkpoint[key])

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if key := getattr(_datamodule(trainer), "checkpoint_key", None):
            checkpoint[key] = _datamodule(trainer).state_dict()
        if self._saved is not None:  # Loaded, but training has not started.
            checkpoint[CHECKPOINT_KEY] = self._saved
        elif self.sampler is not None:
            self._write_position(trainer, checkpoint, self.sampler)
            if self.sampler.epoch or self._trained:
                checkpoint[CHECKPOINT_KEY] = self.sampler.state_dict() | {"step": self._trained}

    def _write_position(
        self, trainer: Trainer, checkpoint: dict[str, Any], sampler: GlobalBatchSampler
    ) -> None:
        epoch, step = sampler.epoch, self._trained
        closed = private.epochs_closed(trainer) > epoch
        last = step >= trainer.num_training_batches or (closed and trainer.is_last_batch)
        # Like Lightning, go straight on from a last batch, unless the sampler needs its validation.
        finish = self._validated or trainer.validating or _fed_by(sampler, "validation") is not None
        if last and (closed or not finish):
            epoch, step, last = epoch + 1, 0, False
        validate = step > 0 and not self._validated
        private.write_position(checkpoint, epoch, step, last=last, validate=validate)

    # Training

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._saw_setup and trainer.ckpt_path and trainer.global_step:
            # Attached from train_dataloader, after Lightning had read the checkpoint.
            self._saved = trainer.strategy.load_checkpoint(trainer.ckpt_path).get(CHECKPOINT_KEY)
        self._follow(trainer)
        if self.sampler is not None and self._saved is not None:
            self.sampler.load_state_dict(self._saved)
            self._trained = self.sampler.step
        self._saved = None
        if _fed_by(self.sampler, "validation") is not None and not trainer.enable_validation:
            raise SamplingError(
                "source='validation' needs a validation set and a validation_step, and "
                "limit_val_batches above 0. Add them, or use source='train'."
            )

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow(trainer)
        self._trained, self._validated = 0, False
        if self.sampler is not None:
            self.sampler.seek(trainer.current_epoch, 0)  # This also resets the weights.

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        sampler = self.sampler
        if sampler is not None and sampler.step <= batch_idx:
            raise SamplingError(
                "This batch is not the sampler's next, so a resume would go wrong. Do not read the "
                "loader in a thread or repeat its batches; num_workers reads ahead."
            )
        if isinstance(sampler, ClassPrioritySampler):
            # Under manual optimisation, returning nothing is the norm and does not mean "skipped".
            first = trainer.fit_loop.total_batch_idx == 0 and not pl_module.automatic_optimization
            wanted = sampler.source == "train" and (bool(outputs) or first)
            values = _per_sample(outputs, sampler, "training_step") if wanted else None
            sampler.report_losses(
                values, device=pl_module.device, group=data_parallel_group(trainer)
            )
        self._trained, self._validated = batch_idx + 1, False

    def _follow(self, trainer: Trainer) -> None:
        """Take up the current loader's sampler. A rebuilt one inherits the old state."""
        old, new = self.sampler, training_sampler(trainer)
        self.sampler = new
        if new is None or new is old:
            return
        check_ranks_agree(trainer, new.fingerprint())
        new.prepare(run_length(trainer, len(new)), prefetch=0)
        if old is not None and trainer.global_step and old.fingerprint() == new.fingerprint():
            new.load_state_dict(old.state_dict())

    # Evaluation

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        private.allow_uneven_shards(trainer)
        self._validation = []
        if isinstance(self.sampler, ClassPrioritySampler):
            self.sampler.wait_for_losses()  # No gather may end while validation forks its workers.

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if (sampler := self._listening(trainer)) is None:
            return
        loader = private.evaluation_loaders(trainer)[dataloader_idx]
        if not isinstance(getattr(loader, "sampler", None), EvaluationSampler):
            raise SamplingError(
                "source='validation' needs val_dataloader to be an EvaluationLoader."
            )
        rows, labels = loader.sampler.rows(batch_idx), loader.labels
        values = _per_sample(outputs, sampler, "validation_step", len(rows))
        classes = [labels.classes[code] for code in labels.codes[rows.start : rows.stop].tolist()]
        self._validation.append((values.detach().float(), classes))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        self._validated = True
        sampler = self._listening(trainer)
        if sampler is None or private.is_parting_validation(trainer):
            return
        own = [(values.cpu().numpy(), classes) for values, classes in self._validation]
        batches = [batch for rank in gather_objects(trainer, own) for batch in rank]
        labels = [label for _, classes in batches for label in classes]
        sampler.reset_priority(np.concatenate([values for values, _ in batches]), labels)

    def _listening(self, trainer: Trainer) -> ClassPrioritySampler | None:
        """The sampler, if it feeds on validation. The sanity check only tests what is reported."""
        if trainer.state.fn != TrainerFn.FITTING:
            return None
        early = getattr(_datamodule(trainer), "sampler", None)
        return _fed_by(early if trainer.sanity_checking else self.sampler, "validation")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        private.allow_uneven_shards(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        private.restore_steps(trainer)

    on_predict_start = on_test_start
    on_test_end = on_predict_end = on_validation_end


def run_length(trainer: Trainer | None, steps_per_epoch: int) -> int | None:
    """The number of epochs that schedules span: `max_epochs`, or else what `max_steps` comes to."""
    if trainer is None:
        return None
    if trainer.max_epochs is not None and trainer.max_epochs > 0:
        return trainer.max_epochs
    if trainer.max_steps <= 0:
        return None
    limits = trainer.limit_train_batches, trainer.accumulate_grad_batches
    return epochs_to_reach(trainer.max_steps, steps_per_epoch, *limits)


def epochs_to_reach(max_steps: int, steps_per_epoch: int, limit: float, accumulate: int) -> int:
    """`limit` is as `limit_train_batches`: a number of batches, or as a float, a part of them."""
    batches = min(limit, steps_per_epoch) if isinstance(limit, int) else limit * steps_per_epoch
    return math.ceil(max_steps / max(1, math.ceil(int(batches) / accumulate)))


def _datamodule(trainer: Trainer) -> Any:
    return trainer.datamodule  # type: ignore[attr-defined]


def _fed_by(sampler: object, source: str) -> ClassPrioritySampler | None:
    return (
        sampler if isinstance(sampler, ClassPrioritySampler) and sampler.source == source else None
    )


def _per_sample(
    outputs: Any, sampler: ClassPrioritySampler, hook: str, size: int | None = None
) -> torch.Tensor:
    size = size or sampler.batch_size
    entropy = sampler.signal == "entropy"
    key = "per_sample_entropy" if entropy else "per_sample_loss"
    values = outputs.get(key) if isinstance(outputs, Mapping) else None
    if isinstance(values, torch.Tensor) and values.shape in ((size,), (size, 1)):
        return values if values.ndim == 1 else values[:, 0]
    got = f"shape {tuple(values.shape)}" if isinstance(values, torch.Tensor) else "no such tensor"
    value = "Categorical(logits=logits).entropy()" if entropy else "losses"
    raise SamplingError(
        f"ClassPrioritySampler needs {key!r} of shape ({size},) from {hook}, but got {got}. "
        'End it with:\n    losses = F.cross_entropy(logits, y, reduction="none")\n'
        f'    return {{"loss": losses.mean(), "{key}": {value}}}'
    )

"""The callback that feeds the sampler, moves it across epochs, and keeps it in checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn

from lightning_sampling.errors import SamplingError
from lightning_sampling.feedback.protocol import Feedback
from lightning_sampling.feedback.queue import Route
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.ranks import (
    check_ranks_agree,
    data_parallel_group,
    gather_objects,
)
from lightning_sampling.integrations.lightning.trainers import (
    datamodule_of,
    evaluation_loaders,
    run_length,
    training_sampler,
)
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler

CHECKPOINT_KEY = "lightning_sampling"
"""The sampler's state has a key of its own, which no renamed class can lose."""


class SamplingCallback(Callback):
    """Forwards per-sample losses from all ranks, sets the epoch, and checkpoints the sampler.

    The DataModule and the loaders attach one, so there is rarely a need to name it.
    """

    def __init__(self) -> None:
        self.sampler: GlobalBatchSampler | None = None
        self._saved: Mapping[str, Any] | None = None
        self._saw_setup = False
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
        data = datamodule_of(trainer)
        if (key := getattr(data, "checkpoint_key", None)) in checkpoint:
            data.load_state_dict(checkpoint[key])

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if key := getattr(datamodule_of(trainer), "checkpoint_key", None):
            checkpoint[key] = datamodule_of(trainer).state_dict()
        if self._saved is not None:  # Loaded, but training has not started.
            checkpoint[CHECKPOINT_KEY] = self._saved
        elif self.sampler is not None:
            self._write_position(trainer, checkpoint, self.sampler)
            if self.sampler.epoch or self.sampler.step:
                checkpoint[CHECKPOINT_KEY] = self.sampler.state_dict()

    def _write_position(
        self, trainer: Trainer, checkpoint: dict[str, Any], sampler: GlobalBatchSampler
    ) -> None:
        epoch, step = sampler.epoch, sampler.step
        closed = private.epochs_closed(trainer) > epoch
        last = step >= trainer.num_training_batches or (closed and trainer.is_last_batch)
        # Like Lightning, go straight on from a last batch, unless the sampler needs its validation.
        finish = self._validated or trainer.validating or sampler.loss_source == "validation"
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
        self._saved = None
        if self._listening(trainer) is not None and not trainer.enable_validation:
            raise SamplingError(
                "source='validation' needs a validation set and a validation_step, and "
                "limit_val_batches above 0. Add them, or use source='train'."
            )

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow(trainer)
        self._validated = False
        if self.sampler is not None:
            self.sampler.cursor.seek(trainer.current_epoch, 0)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._validated = False
        if (sampler := self.sampler) is None:
            return
        # Under manual optimisation, returning nothing is the norm and does not mean "skipped".
        first = trainer.fit_loop.total_batch_idx == 0 and not pl_module.automatic_optimization
        wanted = sampler.loss_source == "train" and (bool(outputs) or first)
        values = _per_sample(outputs, sampler, "training_step") if wanted else None
        sampler.cursor.commit(batch_idx)
        sampler.report_losses(values)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.sampler is not None:
            self.sampler.cursor.waits_for_commit = False

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)

    def _follow(self, trainer: Trainer) -> None:
        """Take up the current loader's sampler. A rebuilt one inherits the old state."""
        old, new = self.sampler, training_sampler(trainer)
        self.sampler = new
        if new is not None:
            new.cursor.waits_for_commit = True
        if new is None or new is old:
            return
        check_ranks_agree(trainer, new.fingerprint())
        new.route = Route(data_parallel_group(trainer), trainer.strategy.root_device)
        new.prepare(run_length(trainer, len(new)), prefetch=0)
        if old is not None and trainer.global_step and old.fingerprint() == new.fingerprint():
            new.load_state_dict(old.state_dict())

    # Evaluation

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        private.allow_uneven_shards(trainer)
        self._validation = []
        if self.sampler is not None:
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
        loader = evaluation_loaders(trainer)[dataloader_idx]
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
        sampler.report_validation(np.concatenate([values for values, _ in batches]), labels)

    def _listening(self, trainer: Trainer) -> GlobalBatchSampler | None:
        """The sampler, if it feeds on validation. The sanity check only tests what is reported."""
        if trainer.state.fn != TrainerFn.FITTING:
            return None
        early = getattr(datamodule_of(trainer), "sampler", None)
        sampler = early if trainer.sanity_checking else self.sampler
        return sampler if getattr(sampler, "loss_source", None) == "validation" else None

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        private.allow_uneven_shards(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        private.restore_steps(trainer)

    on_predict_start = on_test_start
    on_test_end = on_predict_end = on_validation_end


def _per_sample(
    outputs: Any, sampler: GlobalBatchSampler, hook: str, size: int | None = None
) -> torch.Tensor:
    size = size or sampler.batch_size
    key = (sampler.feedback or Feedback).output
    values = outputs.get(key) if isinstance(outputs, Mapping) else None
    if isinstance(values, torch.Tensor) and values.shape in ((size,), (size, 1)):
        return values if values.ndim == 1 else values[:, 0]
    got = f"shape {tuple(values.shape)}" if isinstance(values, torch.Tensor) else "no such tensor"
    value = "Categorical(logits=logits).entropy()" if "entropy" in key else "losses"
    raise SamplingError(
        f"{type(sampler).__name__} needs {key!r} of shape ({size},) from {hook}, but got {got}. "
        'End it with:\n    losses = F.cross_entropy(logits, y, reduction="none")\n'
        f'    return {{"loss": losses.mean(), "{key}": {value}}}'
    )

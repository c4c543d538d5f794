"""The callback that feeds the sampler, moves it across epochs, and keeps it in checkpoints."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.feedback.queue import Route
from lightning_sampling.integrations.lightning import private
from lightning_sampling.integrations.lightning.bases import (
    Callback,
    LightningModule,
    Trainer,
    check_package,
)
from lightning_sampling.integrations.lightning.data_state import (
    CHECKPOINT_KEY,
    restore_data,
    save_data,
)
from lightning_sampling.integrations.lightning.loaders import EvaluationLoader
from lightning_sampling.integrations.lightning.private import fit_loop
from lightning_sampling.integrations.lightning.private.uneven_shards import UnevenShards
from lightning_sampling.integrations.lightning.ranks import (
    check_samplers_agree,
    data_parallel_group,
)
from lightning_sampling.integrations.lightning.reported import (
    ValidationLosses,
    outputs_for,
    owns_bare_losses,
    per_sample_values,
)
from lightning_sampling.integrations.lightning.resuming import Progress, hand_over, read_again
from lightning_sampling.integrations.lightning.several import SeveralLoaders, own_length
from lightning_sampling.integrations.lightning.signals import HeldSignals
from lightning_sampling.integrations.lightning.trainers import (
    datamodule_of,
    evaluation_loaders,
    own_training_loaders,
    run_length,
    training_loaders,
    training_sampler,
)
from lightning_sampling.samplers.base import GlobalBatchSampler


class SamplingCallback(Callback):
    """Forwards per-sample losses from all ranks, sets the epoch, and checkpoints the sampler.

    The DataModule and the loaders attach one, so there is rarely a need to name it.
    """

    def __init__(self) -> None:
        self.sampler: GlobalBatchSampler | None = None
        self._saved: Mapping[str, Any] | None = None
        self._saw_setup = False
        self._rows: Ints | None = None
        self._progress = Progress()
        self._signals: HeldSignals | None = None
        self._validates_in_step = False
        self._evaluation = ExitStack()
        self._validation: list[ValidationLosses] = []
        self._several: SeveralLoaders | None = None

    @classmethod
    def attach(cls, trainer: Trainer) -> None:
        """Put the callback first: a checkpoint callback ahead of it would save a stale sampler."""
        check_package(trainer)
        if private.is_tuning(trainer):
            return
        callbacks: list[Callback] = vars(trainer)["callbacks"]
        ours = (
            next((callback for callback in callbacks if isinstance(callback, cls)), None) or cls()
        )
        vars(trainer)["callbacks"] = [ours, *(other for other in callbacks if other is not ours)]

    @property
    def samplers(self) -> dict[str, GlobalBatchSampler]:
        """Those that draw batches, by their loaders' names. Among several, `sampler` draws none."""
        if self._several is not None:
            return self._several.samplers
        return {} if self.sampler is None else {"": self.sampler}

    # Checkpoints

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._saw_setup = True
        if stage == "fit":
            self._saved = None

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit":
            self._saved = checkpoint.get(CHECKPOINT_KEY)
        fit_loop.drop_empty_loader_states(checkpoint)
        restore_data(datamodule_of(trainer), checkpoint)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        save_data(datamodule_of(trainer), checkpoint)
        fit_loop.drop_empty_loader_states(checkpoint)
        self._catch_up(trainer)
        if self._saved is not None:  # Loaded, but training has not gone on.
            checkpoint[CHECKPOINT_KEY] = self._saved
        elif (sampler := self.sampler) is not None:
            together = self._signals is not None  # After an exception, a rank may be alone.
            loop = self._progress.save(trainer, checkpoint, sampler, together)
            if sampler.epoch or sampler.step:
                rows = None if self._rows is None else torch.from_numpy(self._rows)
                checkpoint[CHECKPOINT_KEY] = sampler.state_dict() | {"loop": loop, "rows": rows}
                checkpoint[CHECKPOINT_KEY] |= self._several.state_dict() if self._several else {}

    def _catch_up(self, trainer: Trainer) -> None:
        """A loader may attach this callback after Lightning has read the checkpoint."""
        if not self._saw_setup and trainer.state.fn == "fit":
            self._saw_setup = True
            if trainer.ckpt_path and (trainer.global_step or private.batches_done(trainer)):
                self._saved = read_again(trainer).get(CHECKPOINT_KEY)

    # Training

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if own_training_loaders(trainer):
            self._signals = HeldSignals(trainer)
            fit_loop.call_between_steps(trainer, partial(self._between_steps, trainer))
        self._catch_up(trainer)
        if self._saved is not None and "loop" in self._saved:
            fit_loop.reload_as_in(trainer, self._saved["loop"]["loaders_epoch"])
        self._follow(trainer, self._saved)
        if self.sampler is None:
            self._saved = None
        elif _listening(self.samplers.values()) and not trainer.enable_validation:
            raise SamplingError(
                "source='validation' needs a validation set and a validation_step, and "
                "limit_val_batches above 0. Add them, or follow training losses."
            )

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow(trainer)
        if (sampler := self.sampler) is None:
            return
        is_second = trainer.current_epoch == 1 and (self._saved is None or not self._saved["epoch"])
        if is_second and trainer.max_steps > 0 and not pl_module.automatic_optimization:
            # Only now is it known how often the model steps its optimisers.
            steps_a_batch = trainer.global_step / trainer.num_training_batches
            for name, each in self.samplers.items():
                length = own_length if name else run_length
                each.set_length(length(trainer, len(each), steps_a_batch))
        sampler.cursor.seek(trainer.current_epoch, 0)
        self._progress.owe(trainer, "nothing")
        self._resume(trainer, is_mid_epoch=False)
        self._deliver_signals(trainer)

    def _between_steps(self, trainer: Trainer) -> bool:
        if self._resume(trainer, is_mid_epoch=True):
            return False
        if self.sampler is not None and self.sampler.step:
            self._deliver_signals(trainer)
        return True

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._evaluation.close()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if (sampler := self.sampler) is None:
            return
        if self._several is not None:
            sampler.cursor.restore(sampler.epoch, batch_idx + 1)
        for name, each in self.samplers.items():
            each.cursor.commit(each.step if name else batch_idx)
        self._progress.owe(trainer, "validation")
        # Under manual optimisation, returning nothing is the norm and does not mean "skipped".
        first = trainer.fit_loop.total_batch_idx == 0 and not pl_module.automatic_optimization
        for name, each in self.samplers.items():
            values = None
            if (key := each.wanted_output("train")) and (bool(outputs) or first):
                own = outputs_for(name, outputs, key, owns_bare_losses(name, self.samplers))
                values = per_sample_values(own, each, "train", name=name)
            each.report_losses(values)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._signals is not None:
            self._signals.deliver()
            self._progress.end_fit(trainer)
            self._signals.release()
        self._leave_fit(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if self._signals is not None and self._signals.is_delivering:
            self._progress.end_fit(trainer)  # Every rank has raised this.
        self._evaluation.close()
        self._leave_fit(trainer)  # Signals stay held while others save; Lightning then frees them.

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._evaluation.close()
        self._leave_fit(trainer)

    def _leave_fit(self, trainer: Trainer) -> None:
        self._signals, self._validation = None, []
        fit_loop.stop_calling_between_steps(trainer)
        for sampler in self.samplers.values():
            sampler.cursor.waits_for_commit = sampler.cursor.has_own_epochs = False

    def _resume(self, trainer: Trainer, is_mid_epoch: bool) -> bool:
        saved, self._saved = self._saved, None
        if saved is None or "loop" not in saved:  # In format 1, the counters say what is owed.
            return False
        return self._progress.resume(trainer, saved["loop"], is_mid_epoch)

    @property
    def holds_a_signal(self) -> bool:
        return self._signals is not None and self._signals.has_any

    def _deliver_signals(self, trainer: Trainer, is_ready: bool = True) -> None:
        """Not within an accumulation, whose gradients each rank has its own of."""
        step = 0 if self.sampler is None else self.sampler.step
        is_whole = (
            step % trainer.accumulate_grad_batches == 0 or step >= trainer.num_training_batches
        )
        if self._signals is not None and is_whole:
            self._signals.deliver(is_ready)

    def _follow(self, trainer: Trainer, saved: Mapping[str, Any] | None = None) -> None:
        """Take up the current loader's sampler, and give it the saved state or its forerunner's."""
        if (loaders := own_training_loaders(trainer)) and "" not in loaders:
            self._several = self._several or SeveralLoaders()
            self._several.follow(trainer, loaders, saved)
            self.sampler = self._several.clock
        else:
            self._several = None
            self._follow_one(trainer, saved)
        way = data_parallel_group(trainer), trainer.strategy.root_device
        for name, sampler in self.samplers.items():
            sampler.route = Route(*way, getattr(loaders[name], "device_feed", False))
            sampler.cursor.waits_for_commit = True

    def _follow_one(self, trainer: Trainer, saved: Mapping[str, Any] | None) -> None:
        old, new = self.sampler, training_sampler(trainer)
        if new is not None and (new is not old or saved is not None):
            check_samplers_agree(trainer, new)
            new.prepare(run_length(trainer, len(new)), prefetch=0)
            [loader] = training_loaders(trainer)
            self._rows = hand_over(trainer, loader, saved, old, self._rows)
        self.sampler = training_sampler(trainer)

    # Evaluation

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_start(trainer, pl_module)
        if trainer.state.fn != "fit":
            return
        samplers: list[Any] = list(self.samplers.values())
        if trainer.sanity_checking:  # It only tests what is reported.
            samplers = [getattr(datamodule_of(trainer), "sampler", None)]
        elif samplers:
            for sampler in samplers:
                sampler.wait_for_losses()  # No gather may end while validation forks its workers.
            self._progress.start_validation(trainer)
        # Only our loaders are sure to give every rank as many batches.
        ours = all(isinstance(loader, EvaluationLoader) for loader in evaluation_loaders(trainer))
        self._validates_in_step = ours or trainer.world_size == 1
        self._validation = [ValidationLosses(trainer, each) for each in _listening(samplers)]

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._validates_in_step and self._signals is not None:
            self._deliver_signals(trainer, self._progress.has_training_weights(trainer))

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        for losses in self._validation:
            losses.add(outputs, batch_idx, dataloader_idx)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validation, self._validation = self._validation, []
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._progress.owe(trainer, "step end")
            for losses in () if private.is_parting_validation(trainer) else validation:
                losses.report()

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # It stays open until training goes on, since later hooks may gather what was evaluated.
        self._evaluation.close()
        self._evaluation.enter_context(UnevenShards(trainer))

    on_predict_start = on_test_start


def _listening(samplers: Iterable[Any]) -> list[GlobalBatchSampler]:
    """Those that feed on validation losses."""
    ours = [sampler for sampler in samplers if isinstance(sampler, GlobalBatchSampler)]
    return [sampler for sampler in ours if sampler.wanted_output("validation")]

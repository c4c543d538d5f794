"""Log what the sampler aimed for and what it drew."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.trainers import training_loaders, training_sampler
from lightning_sampling.reporting.breakdown import Breakdown
from lightning_sampling.reporting.history import History, Tally


class SamplingMonitor(Callback):
    """Send each epoch's target and drawn shares, coverage and difficulty to the Trainer's loggers.

    Keys look like `sampler/drawn_share/<class>`. Coverage is the part of a class seen so far.
    Rank 0 recomputes the global batches, so ranks exchange nothing.

    Args:
        max_classes: log at most this many classes, spread from the commonest to the rarest.
            `history` has them all, as one dict of arrays an epoch, in the order of `names`.
        by_class: report the dataset's classes, even if the sampler mixes sources or crossed labels.
    """

    def __init__(self, max_classes: int = 20, by_class: bool = False) -> None:
        self.max_classes, self.by_class = max_classes, by_class
        self._history = History()

    @property
    def history(self) -> dict[int, dict[str, Array]]:
        return self._history.epochs

    @property
    def names(self) -> list[str]:
        return self._history.names

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.global_step:
            self._history = History()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.is_global_zero:
            (self._history.tally or self._start_epoch(trainer)).add(batch_idx)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_open = trainer.is_global_zero and trainer.current_epoch in self.history
        if is_open and self._history.tally is None:  # Resumed after the epoch's last batch.
            self._start_epoch(trainer)
        if metrics := self._history.end_epoch(self.max_classes):
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step - 1)

    def state_dict(self) -> dict[str, Any]:
        return self._history.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._history.load_state_dict(state_dict)

    def _start_epoch(self, trainer: Trainer) -> Tally:
        if (sampler := training_sampler(trainer)) is None:
            raise SamplingError("SamplingMonitor needs a SamplingDataModule or a SamplingLoader.")
        [loader] = training_loaders(trainer)
        kept = getattr(loader, "class_breakdown" if self.by_class else "breakdown", None)
        return self._history.start_epoch(sampler, kept or Breakdown.of(sampler, loader.dataset))

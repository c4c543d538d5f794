"""Log what the sampler aimed for and what it drew."""

from collections import defaultdict
from typing import Any

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.bases import Callback, LightningModule, Trainer
from lightning_sampling.integrations.lightning.ranks import gather_objects
from lightning_sampling.integrations.lightning.reported import offered_losses
from lightning_sampling.integrations.lightning.trainers import (
    own_training_loaders,
)
from lightning_sampling.reporting.breakdown import Breakdown
from lightning_sampling.reporting.history import History, Tally
from lightning_sampling.reporting.losses import LossTotals, mean_losses
from lightning_sampling.samplers.own_sources import OwnSourcesSampler


class SamplingMonitor(Callback):
    """Send each epoch's target and drawn shares, coverage and difficulty to the Trainer's loggers.

    Keys look like `sampler/drawn_share/<class>`. Coverage is the part of a class seen so far.
    Rank 0 recomputes the global batches. If steps return "per_sample_loss", the ranks add up each
    class's or source's loss once an epoch. Among several loaders, keys begin with the loader's
    name, and follow its own epochs.

    Args:
        max_classes: log at most this many classes, spread from the commonest to the rarest.
            `history` has them all, as one dict of arrays an epoch, in the order of `names`.
        by_class: report the dataset's classes, even if the sampler mixes sources or crossed labels.
    """

    def __init__(self, max_classes: int = 20, by_class: bool = False) -> None:
        self.max_classes, self.by_class = max_classes, by_class
        self.by_loader: dict[str, History] = defaultdict(History)
        """Each has `epochs` and `names`. A lone loader's name is empty."""
        self._losses: dict[str, LossTotals] = defaultdict(LossTotals)

    @property
    def history(self) -> dict[int, dict[str, Array]]:
        return self.by_loader[""].epochs

    @property
    def names(self) -> list[str]:
        return self.by_loader[""].names

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.global_step:
            self.by_loader.clear()
            self._losses.clear()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        for name, loader in _loaders(trainer).items():
            sampler = loader.batch_sampler
            step = sampler.step - 1 if name else batch_idx
            if trainer.is_global_zero:
                (self.by_loader[name].tally or self._start_epoch(name, loader)).add(step)
            self._add_losses(trainer, name, loader, step, outputs)
            if name and sampler.step == len(sampler):
                self._end_epoch(trainer, name, loader)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (loader := _loaders(trainer).get("")) is not None:
            is_open = trainer.is_global_zero and trainer.current_epoch in self.history
            if is_open and self.by_loader[""].tally is None:  # Resumed after its last batch.
                self._start_epoch("", loader)
            self._end_epoch(trainer, "", loader)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, loader in _loaders(trainer).items():
            if name:
                self._end_epoch(trainer, name, loader)

    def state_dict(self) -> dict[str, Any]:
        named = {name: history.state_dict() for name, history in self.by_loader.items() if name}
        return self.by_loader[""].state_dict() | {"loaders": named}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name, state in {"": state_dict, **state_dict.get("loaders", {})}.items():
            self.by_loader[name].load_state_dict(state)

    def rank_state(self) -> dict[str, Any]:
        return {name: totals.state_dict() for name, totals in self._losses.items()}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        for name, totals in state.items():
            self._losses[name].load_state_dict(totals)

    def _breakdown(self, loader: Any) -> Breakdown:
        kept = getattr(loader, "class_breakdown" if self.by_class else "breakdown", None)
        return kept or Breakdown.of(loader.batch_sampler, loader.dataset)

    def _start_epoch(self, name: str, loader: Any) -> Tally:
        return self.by_loader[name].start_epoch(loader.batch_sampler, self._breakdown(loader))

    def _add_losses(
        self, trainer: Trainer, name: str, loader: Any, step: int, outputs: Any
    ) -> None:
        rows: Any = getattr(loader, "recent_indices", {}).get(step, ())
        if (losses := offered_losses(trainer, outputs, name, len(rows))) is not None:
            breakdown = self._breakdown(loader)
            self._losses[name].add(loader.batch_sampler.epoch, breakdown, rows, losses)

    def _end_epoch(self, trainer: Trainer, name: str, loader: Any) -> None:
        sampler = loader.batch_sampler
        totals = [self._losses[name].totals(sampler.epoch)]
        if not isinstance(sampler, OwnSourcesSampler):  # Whose ranks have other sources.
            totals = gather_objects(trainer, totals[0])
        metrics = self.by_loader[name].end_epoch(self.max_classes, mean_losses(totals))
        if name:
            metrics = {f"{name}/{key}": value for key, value in metrics.items()}
        for logger in trainer.loggers if metrics else ():
            logger.log_metrics(metrics, trainer.global_step - 1)


def _loaders(trainer: Trainer) -> dict[str, Any]:
    if not (loaders := own_training_loaders(trainer)):
        raise SamplingError("SamplingMonitor needs a SamplingDataModule or a SamplingLoader.")
    return loaders

"""Log what the sampler aimed for and what it drew."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.callback import training_sampler
from lightning_sampling.integrations.lightning.private import training_loaders
from lightning_sampling.reporting.breakdown import Breakdown, spread_by_size
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.priority import ClassPrioritySampler

# Bounds the global batches held at once, however many ranks there are.
_MOST_INDICES = 1 << 18


class _Tally:
    """Counts the draws of the steps that were trained on, fetching them a block at a time."""

    def __init__(self, sampler: GlobalBatchSampler, breakdown: Breakdown) -> None:
        self.sampler, self.breakdown, self.epoch = sampler, breakdown, sampler.epoch
        self._hits = np.zeros(sampler.size, np.int32)
        self._target = breakdown.target_shares(sampler)
        self._expected = np.zeros_like(self._target)
        self._block: Ints = np.zeros((0, 0), np.int64)
        self._trained = 0

    def add(self, step: int) -> None:
        if self._trained == len(self._block):
            self._count()
            sampler = self.sampler
            most = max(1, _MOST_INDICES // sampler.global_batch_size)
            self._block = sampler.global_batches(step, sampler.block_end(step, most))
            if isinstance(sampler, ClassPrioritySampler):
                self._target = self.breakdown.target_shares(sampler)
        self._trained += 1

    def take(self) -> tuple[Ints, Array]:
        """Draws of each sample, and expected draws of each class, since the last call."""
        self._count()
        taken = self._hits, self._expected
        self._hits, self._expected = np.zeros_like(self._hits), np.zeros_like(self._expected)
        return taken

    def _count(self) -> None:
        rows, self._block = self._block[: self._trained], self._block[self._trained :]
        np.add.at(self._hits, rows.ravel(), np.int32(1))
        self._expected += self._target * rows.size
        self._trained = 0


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
        self.history: dict[int, dict[str, Array]] = {}
        self.names: list[str] = []
        self._seen: Array = np.zeros(0, bool)
        self._tally: _Tally | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.global_step:
            self.history, self._seen, self._tally = {}, np.zeros(0, bool), None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.is_global_zero:
            self._tally = self._tally or self._start_tally(trainer)
            self._tally.add(batch_idx)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._record()
        tally, self._tally = self._tally, None
        if tally is None:
            return
        record = self.history[tally.epoch]
        series = {**record, "drawn_share": record["drawn"] / record["draws"]}
        metrics = {
            f"sampler/{quantity}/{self.names[row]}": float(series[quantity][row])
            for quantity in ("target_share", "drawn_share", "coverage", "difficulty")
            if quantity in series
            for row in spread_by_size(tally.breakdown.labels.counts, self.max_classes)
        }
        metrics["sampler/coverage"] = float(self._seen.mean())
        if isinstance(tally.sampler, ClassPrioritySampler):
            metrics["sampler/non_finite"] = tally.sampler.non_finite_count
        for logger in trainer.loggers:
            logger.log_metrics({**metrics, "epoch": tally.epoch}, trainer.global_step - 1)

    def state_dict(self) -> dict[str, Any]:
        self._record()
        history = {
            epoch: {name: torch.tensor(values) for name, values in record.items()}
            for epoch, record in self.history.items()
        }
        seen = torch.from_numpy(np.packbits(self._seen))
        return {"history": history, "names": self.names, "seen": seen, "samples": len(self._seen)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = {
            epoch: {name: values.numpy(force=True) for name, values in record.items()}
            for epoch, record in state_dict["history"].items()
        }
        seen = np.unpackbits(state_dict["seen"].numpy(force=True))
        self._seen = seen[: state_dict["samples"]].astype(bool)
        self.names, self._tally = state_dict["names"], None

    def _start_tally(self, trainer: Trainer) -> _Tally:
        if (sampler := training_sampler(trainer)) is None:
            raise SamplingError("SamplingMonitor needs a SamplingDataModule or a SamplingLoader.")
        [loader] = training_loaders(trainer)
        kept = getattr(loader, "class_breakdown" if self.by_class else "breakdown", None)
        breakdown = kept or Breakdown.of(sampler, loader.dataset)
        self.names = breakdown.labels.class_names
        if len(self._seen) != sampler.size:
            self._seen = np.zeros(sampler.size, bool)
        return _Tally(sampler, breakdown)

    def _record(self) -> None:
        """Add what has been counted to the epoch's record."""
        if self._tally is None:
            return
        sampler, breakdown = self._tally.sampler, self._tally.breakdown
        hits, expected = self._tally.take()
        self._seen |= hits > 0
        old: Any = self.history.get(self._tally.epoch, {"draws": 0, "drawn": 0, "target_share": 0})
        draws = np.asarray(old["draws"] + hits.sum())
        self.history[self._tally.epoch] = record = {
            "draws": draws,
            "drawn": old["drawn"] + breakdown.totals(hits),
            "target_share": (old["target_share"] * old["draws"] + expected) / draws,
            "coverage": breakdown.totals(self._seen) / breakdown.labels.counts,
        }
        if isinstance(sampler, ClassPrioritySampler) and breakdown.is_sampled_by(sampler):
            record["difficulty"] = sampler.class_difficulty()

"""Log what the sampler aimed for and what it drew."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.callbacks.sampling import training_sampler
from lightning_sampling.core.arrays import Array, Ints
from lightning_sampling.core.errors import SamplingError
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.breakdown import Breakdown, spread_by_size
from lightning_sampling.samplers.priority import ClassPrioritySampler

# Bounds the global batches held at once, however many ranks there are.
_MOST_INDICES = 1 << 18


class SamplingMonitor(Callback):
    """Send each epoch's target and drawn shares, coverage and difficulty to the Trainer's loggers.

    Keys look like `sampler/drawn_share/<class>`. Coverage is the part of a class seen so far.
    Rank 0 recomputes the global batches, so ranks exchange nothing.

    Args:
        max_classes: log at most this many classes, spread from the commonest to the rarest.
            `history` has them all, as one dict of arrays an epoch.
        by_class: report the dataset's classes, even if the sampler mixes sources or crossed labels.
    """

    def __init__(self, max_classes: int = 20, by_class: bool = False) -> None:
        self.max_classes, self.by_class = max_classes, by_class
        self.history: dict[int, dict[str, Array]] = {}
        self.names: list[str] = []
        self.breakdown: Breakdown | None = None
        self._seen: Array = np.zeros(0, bool)
        self._sampler: GlobalBatchSampler | None = None
        self._block: Ints = np.zeros((0, 0), np.int64)
        self._block_start = self._counted = self._trained = self._epoch = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not trainer.global_step:
            self.history, self._seen, self._sampler = {}, np.zeros(0, bool), None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not trainer.is_global_zero:
            return
        if batch_idx != self._trained or batch_idx >= self._block_start + len(self._block):
            self._next_block(trainer, batch_idx)
        self._trained = batch_idx + 1

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        record = self._record()
        self._block = self._block[:0]
        if record is None or self.breakdown is None:
            return
        names, counts = self.names, self.breakdown.labels.counts
        series = {**record, "drawn_share": record["drawn"] / record["draws"]}
        metrics = {
            f"sampler/{quantity}/{names[row]}": float(series[quantity][row])
            for quantity in ("target_share", "drawn_share", "coverage", "difficulty")
            if quantity in series
            for row in spread_by_size(counts, self.max_classes)
        }
        metrics["sampler/coverage"] = float(self._seen.mean())
        if isinstance(self._sampler, ClassPrioritySampler):
            metrics["sampler/non_finite"] = self._sampler.non_finite_count
        for logger in trainer.loggers:
            logger.log_metrics({**metrics, "epoch": self._epoch}, trainer.global_step - 1)

    def state_dict(self) -> dict[str, Any]:
        self._record()
        history = {
            epoch: {name: torch.tensor(values) for name, values in record.items()}
            for epoch, record in self.history.items()
        }
        seen = torch.from_numpy(np.packbits(self._seen))
        return {"history": history, "seen": seen, "samples": len(self._seen), "names": self.names}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = {
            epoch: {name: values.numpy(force=True) for name, values in record.items()}
            for epoch, record in state_dict["history"].items()
        }
        self.names = state_dict["names"]
        seen = np.unpackbits(state_dict["seen"].numpy(force=True))
        self._seen, self._sampler = seen[: state_dict["samples"]].astype(bool), None
        self._block = self._block[:0]

    def _next_block(self, trainer: Trainer, step: int) -> None:
        self._count_block()
        sampler = self._follow(trainer)
        most = max(1, _MOST_INDICES // sampler.global_batch_size)
        self._block = sampler.global_batches(step, sampler.block_end(step, most))
        self._epoch, self._block_start, self._counted = sampler.epoch, step, step
        if self._target is None or sampler.max_prefetch or self._target_epoch != sampler.epoch:
            assert self.breakdown is not None
            self._target, self._target_epoch = self.breakdown.target_shares(sampler), sampler.epoch

    def _follow(self, trainer: Trainer) -> GlobalBatchSampler:
        sampler, loader = training_sampler(trainer), trainer.train_dataloader
        if sampler is None or loader is None:
            raise SamplingError("SamplingMonitor needs a SamplingDataModule or a SamplingLoader.")
        if sampler is not self._sampler:
            self._record()
            self._sampler = sampler
            preferred = getattr(loader, "class_breakdown" if self.by_class else "breakdown", None)
            self.breakdown = preferred or Breakdown.of(sampler, loader.dataset)
            self.names = self.breakdown.labels.class_names
            if len(self._seen) != sampler.size:
                self._seen = np.zeros(sampler.size, bool)
            self._hits = np.zeros(sampler.size, np.int32)
            self._expected = np.zeros(len(self.breakdown.labels.classes))
            self._target: Array | None = None
            self._target_epoch = 0
        return sampler

    def _count_block(self) -> None:
        rows = self._block[self._counted - self._block_start : self._trained - self._block_start]
        if rows.size and self._target is not None:
            np.add.at(self._hits, rows.ravel(), np.int32(1))
            self._expected += self._target * rows.size
        self._counted = self._trained

    def _record(self) -> dict[str, Array] | None:
        """Move what has been counted into the epoch's record."""
        if self._sampler is None or self.breakdown is None:
            return None
        self._count_block()
        if draws := self._hits.sum():
            old = self.history.get(self._epoch, {"draws": 0, "drawn": 0, "target_share": 0})
            self._seen |= self._hits > 0
            self.history[self._epoch] = record = {
                "draws": np.asarray(old["draws"] + draws),
                "drawn": old["drawn"] + self.breakdown.totals(self._hits),
                "target_share": (old["target_share"] * old["draws"] + self._expected)
                / (old["draws"] + draws),
                "coverage": self.breakdown.totals(self._seen) / self.breakdown.labels.counts,
            }
            if isinstance(self._sampler, ClassPrioritySampler) and self.breakdown.is_sampled_by(
                self._sampler
            ):
                record["difficulty"] = self._sampler.class_difficulty()
            self._hits[:], self._expected[:] = 0, 0
        return self.history.get(self._epoch)

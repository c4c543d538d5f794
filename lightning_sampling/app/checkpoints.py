"""Checkpoints that a kill cannot damage, written often enough to requeue from."""

import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_sampling.errors import SamplingError, whole_number


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the file and renames. Lightning's own may copy across file systems instead."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        partial = Path(f"{path}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


class BestCheckpoint(ModelCheckpoint):
    """Keeps the lowest error or loss, or else the highest score. Of equals it keeps the latest,
    since a small validation set can be got right by luck after a few steps."""

    def __init__(self, monitor: str, mode: str | None = None, **options: Any) -> None:
        mode = mode or ("min" if monitor.endswith(("error", "loss")) else "max")
        super().__init__(monitor=monitor, mode=mode, **options)

    def check_monitor_top_k(self, trainer: Trainer, current: torch.Tensor | None = None) -> bool:
        if current is not None:
            best = torch.full_like(current, -torch.inf if self.mode == "min" else torch.inf)
            current = current.nextafter(best)
        return super().check_monitor_top_k(trainer, current)


class LastCheckpoint(Checkpoint):
    """Keeps one file current: after every epoch, and every so many optimiser steps within it."""

    def __init__(self, path: str, every_n_steps: int = 1000) -> None:
        self.path, self.every_n_steps = path, whole_number("every_n_steps", every_n_steps)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        # After a last batch, the epoch's end is about to save.
        if stepped and trainer.global_step % self.every_n_steps == 0 and not trainer.is_last_batch:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            trainer.save_checkpoint(self.path, weights_only=False)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load tensors and primitives only, so that the file cannot run code."""
    if not Path(path).is_file():
        raise SamplingError(
            f"There is no checkpoint {path}. Give a file such as RUN/checkpoints/best.ckpt."
        )
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Torch raises a dozen kinds for a damaged file.
        raise SamplingError(
            f"{path} is damaged, or holds more than tensors and plain values."
        ) from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise SamplingError(f"{path} is not a Lightning checkpoint.")
    return checkpoint

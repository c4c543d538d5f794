"""Checkpoints that a kill cannot damage, written often enough to requeue from."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_sampling.app.files import replacing
from lightning_sampling.app.sweep import lower_is_better
from lightning_sampling.errors import SamplingError, whole_number


class DamagedCheckpoint(SamplingError):
    """The file is missing, or is no whole checkpoint."""


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the file and renames. Lightning's own may copy across file systems instead."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        torch.save(checkpoint, contents := io.BytesIO())  # On a file, torch hides why it failed.
        with replacing(Path(path)) as file:
            file.write(contents.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Lightning 2.5 would run any code that the file holds."""
        return read_checkpoint(path)


class BestCheckpoint(ModelCheckpoint):
    """Keeps the lowest error or loss, or else the highest score. Of equals it keeps the latest,
    since a small validation set can be got right by luck after a few steps."""

    def __init__(self, monitor: str, mode: str | None = None, **options: Any) -> None:
        mode = mode or ("min" if lower_is_better(monitor) else "max")
        super().__init__(monitor=monitor, mode=mode, **options)

    def check_monitor_top_k(self, trainer: Trainer, current: torch.Tensor | None = None) -> bool:
        if current is not None and current.isnan():  # Nothing can be scored: keep the latest.
            return self.best_model_score is None or not self.best_model_score.isfinite()
        if current is not None:
            best = torch.full_like(current, -torch.inf if self.mode == "min" else torch.inf)
            current = current.nextafter(best)
        return super().check_monitor_top_k(trainer, current)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go by the files in this folder, wherever the checkpoint was written."""
        scores = {
            here: score
            for path, score in state_dict["best_k_models"].items()
            if os.path.isfile(here := os.path.join(str(self.dirpath), os.path.basename(path)))
        }
        ranked = sorted(scores, key=lambda path: float(scores[path]), reverse=self.mode == "max")
        self.best_k_models = scores
        if ranked:
            self.best_model_path, self.kth_best_model_path = ranked[0], ranked[-1]
            self.best_model_score, self.kth_value = scores[ranked[0]], scores[ranked[-1]]


def best_state(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint knows of the best one so far."""
    states = checkpoint.get("callbacks", {}).items()
    return next((state for key, state in states if key.startswith(BestCheckpoint.__name__)), {})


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

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        # All ranks raise it, between the same steps. After the fit, the weights are the best's.
        if isinstance(exception, SIGTERMException) and trainer.state.fn == "fit":
            self.on_train_epoch_end(trainer, pl_module)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load tensors and primitives only."""
    if not Path(path).is_file():
        raise DamagedCheckpoint(
            f"There is no checkpoint {path}. Give a file such as RUN/checkpoints/best.ckpt."
        )
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Torch raises a dozen kinds for a damaged file.
        raise DamagedCheckpoint(
            f"{path} is damaged, or holds more than tensors and plain values. Use another."
        ) from error
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise DamagedCheckpoint(f"{path} is not a Lightning checkpoint.")
    return checkpoint

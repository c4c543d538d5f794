"""Trace losses to rows: the samples that a run could not learn, and those of one step."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.app.classifier import Classifier
from lightning_sampling.app.figures import draw_contact_sheet
from lightning_sampling.app.files import named, write_csv
from lightning_sampling.datamodules.module import SamplingDataModule
from lightning_sampling.datamodules.splitting import SplitDataModule
from lightning_sampling.engine.arrays import Array, Floats, Ints
from lightning_sampling.errors import SamplingError, whole_number
from lightning_sampling.integrations.lightning.sample_history import SampleHistory
from lightning_sampling.integrations.lightning.trainers import datamodule_of
from lightning_sampling.reporting.draw_log import Draws
from lightning_sampling.reporting.sample_losses import SampleLosses
from lightning_sampling.reporting.text_table import format_table

_ON_THE_SHEET = 40


class HardSamples(Callback):
    """Lists the `most` hardest training samples on rank 0, when the best checkpoint is scored."""

    def __init__(self, folder: str, most: int = 10_000) -> None:
        self.folder, self.most = Path(folder), whole_number("most", most)
        self._is_due = True

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" and trainer.is_global_zero and self._is_due:
            self._is_due, losses = False, self._losses(trainer)
            if len(hardest := losses.hardest(self.most)):
                self._write(trainer, pl_module, losses, hardest)

    on_test_end = on_validation_end

    def _losses(self, trainer: Any) -> SampleLosses:
        for callback in trainer.callbacks:
            if isinstance(callback, SampleHistory) and len(callback.losses):
                return callback.losses
        with suppress(SamplingError, OSError):  # Spawned ranks took theirs with them.
            return SampleLosses.from_checkpoint(self.folder / "checkpoints" / "last.ckpt")
        return SampleLosses(0)

    def _write(self, trainer: Trainer, model: Any, losses: SampleLosses, hardest: Ints) -> None:
        data, images = datamodule_of(trainer), list[Array]()
        identifiers, columns = _identifiers(data, hardest), dict[str, Any]()
        # With per_rank=True, this rank has only some of the samples.
        if isinstance(model, Classifier) and len(data.dataset("train")) == len(losses):
            columns, images = _answers(trainer, model, hardest)
        columns |= {
            "mean_loss": _digits(losses.mean[hardest], 4),
            "last_loss": _digits(losses.last[hardest], 3),
            "draws": losses.count[hardest].tolist(),
        }
        header = [*(f"input_{name}" if name in columns else name for name in identifiers), *columns]
        rows = zip(*identifiers.values(), *columns.values(), strict=True)
        write_csv(self.folder / "hard_samples.csv", header, rows)
        if images:
            [(kind, names), *_] = identifiers.items()
            captions = [
                [
                    Path(name).name if kind == "file" else f"{kind} {name}",
                    f"label: {label}",
                    f"model: {said}",
                ]
                for name, label, said, _ in zip(
                    names, columns["label"], columns["predicted"], images, strict=False
                )
            ]
            draw_contact_sheet(self.folder / "hard_samples.png", images, captions)


def describe_step(data: SamplingDataModule, draws: Draws) -> str:
    """A table of its samples. Those with no finite loss come first, and then the hardest."""
    order = np.argsort(-np.nan_to_num(draws.losses, nan=np.inf), kind="stable")
    columns = _identifiers(data, draws.indices[order])
    rows = zip(*columns.values(), _digits(draws.losses[order], 4), strict=True)
    return format_table([*columns, "loss"], [[*map(str, row)] for row in rows])


def _identifiers(data: SamplingDataModule, indices: Ints) -> dict[str, Any]:
    if isinstance(data, SplitDataModule):
        return data.identifiers("train", indices)
    return {"index": indices}


@torch.no_grad()
def _answers(
    trainer: Trainer, model: Classifier, indices: Ints
) -> tuple[dict[str, Any], list[Array]]:
    """Each sample's label and what the model says, and the first few inputs if they are images."""
    loader, parts, images = datamodule_of(trainer).inspect(indices), [], list[Array]()
    for step, batch in enumerate(loader):
        inputs, labels = (part[loader.rows_of(step).argsort()] for part in batch[:2])
        with trainer.precision_plugin.predict_step_context():
            parts.append(
                (labels, *(part.cpu() for part in model.predict_step([inputs.to(model.device)])))
            )
        if inputs.ndim == 4 and inputs.shape[1] in (1, 3):
            images += [*inputs[: _ON_THE_SHEET - len(images)].float().numpy()]
    labels, chances, predicted = (torch.cat(column) for column in zip(*parts, strict=True))
    names, labels = np.array(model.class_names, object), labels.long()
    columns: dict[str, Any] = {
        "label": named(labels.numpy(), names),
        "predicted": named(predicted.numpy(), names),
    }
    if labels.ndim == 1:
        columns["probability_of_label"] = _digits(
            chances.gather(1, labels[:, None])[:, 0].numpy(), 4
        )
    return columns, images


def _digits(values: Floats, count: int) -> list[float]:
    return [float(f"{value:.{count}g}") for value in values.tolist()]

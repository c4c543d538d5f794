"""What a run leaves behind: a table by class, a figure and the test predictions."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.app.checkpoints import read_checkpoint
from lightning_sampling.app.classifier import DECISIONS, Classifier
from lightning_sampling.app.figures import draw_run
from lightning_sampling.app.files import write_csv, write_predictions
from lightning_sampling.app.scores import recalls
from lightning_sampling.engine.arrays import Array
from lightning_sampling.integrations.lightning.monitor import SamplingMonitor
from lightning_sampling.reporting.breakdown import spread_by_size
from lightning_sampling.reporting.text_table import format_table

_MOST_ROWS = 20


class RunReport(Callback):
    """Writes `classes.csv`, `sampling.png` and `predictions.csv` after the test, on rank 0."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title = folder, title

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero or not isinstance(pl_module, Classifier):
            return
        assert pl_module.evaluated is not None
        names, counts = pl_module.class_names, pl_module.train_counts.numpy(force=True)
        probabilities, predicted, labels = pl_module.evaluated
        recall = recalls(predicted, labels, len(names)).numpy()
        drawn = drawn_by_epoch(self.folder, names)
        total = np.sum(list(drawn.values()), axis=0) if drawn else np.full(len(names), np.nan)
        shares = total / total.sum()

        header = [
            "class",
            "training count",
            "share drawn",
            "test recall",
            "precision",
            "test count",
        ]
        precision = recalls(labels, predicted, len(names)).numpy()
        tested = np.bincount(labels, minlength=len(names))
        rates = (column.astype(float).round(6).tolist() for column in (shares, recall, precision))
        columns = counts.tolist(), *rates, tested.tolist()
        write_csv(self.folder / "classes.csv", header, zip(names, *columns, strict=True))
        if drawn:
            by_epoch = {epoch: row / row.sum() for epoch, row in drawn.items()}
            draw_run(self.folder / "sampling.png", self.title, names, counts, by_epoch, recall)
        data: Any = vars(trainer)["datamodule"]
        identifiers = data.identifiers("test") if hasattr(data, "identifiers") else {}
        if len(labels) == len(data.dataset("test")):  # Not under limit_test_batches.
            classes = {"label": labels.numpy(), "predicted": predicted.numpy()}
            write_predictions(
                self.folder / "predictions.csv", identifiers, classes, probabilities.numpy(), names
            )

        rows = [
            [
                names[row],
                f"{counts[row]:,}",
                _percent(shares[row]),
                _percent(recall[row]),
                _percent(precision[row]),
                f"{tested[row]:,}",
            ]
            for row in spread_by_size(counts, _MOST_ROWS)
        ]
        print(f"\n{format_table(header, rows, len(names))}\n\n{describe_outputs(pl_module)}")


def describe_outputs(model: Classifier, option: str = "model.decision") -> str:
    """`option` is how the running command spells the decision rule."""
    text = (
        "Probabilities are calibrated to the class frequencies of the training data.\n"
        f"The predicted class is {DECISIONS[model.decision]} ({option}={model.decision})."
    )
    hint = f"\nIt need not be the likeliest; {option}=natural picks that."
    return text if model.decision == "natural" else text + hint


def saved_monitor(folder: Path) -> SamplingMonitor:
    """From the last checkpoint, since testing loads the best one, and spawned ranks are gone."""
    monitor, last = SamplingMonitor(), folder / "checkpoints" / "last.ckpt"
    if last.exists() and (state := read_checkpoint(last)["callbacks"].get(monitor.state_key)):
        monitor.load_state_dict(state)
    return monitor


def drawn_by_epoch(folder: Path, names: list[str]) -> dict[int, Array]:
    """Each epoch's draws, by the model's classes."""
    monitor = saved_monitor(folder)
    position = {name: index for index, name in enumerate(names)}
    if not set(monitor.names) <= position.keys():
        return {}
    columns = [position[name] for name in monitor.names]
    return {
        epoch: np.bincount(columns, record["drawn"], len(names))
        for epoch, record in monitor.history.items()
    }


def _percent(value: float) -> str:
    return (
        "-" if np.isnan(value) else f"{value:.1%}" if value >= 0.01 or not value else f"{value:.3%}"
    )

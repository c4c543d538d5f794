"""What a run leaves behind: predictions, a table by class, and figures."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.app.checkpoints import (
    AtomicCheckpointIO,
    DamagedCheckpoint,
    read_checkpoint,
)
from lightning_sampling.app.classifier import OPERATING_POINT_KEY, Classifier
from lightning_sampling.app.figures import draw_run, draw_two_classes
from lightning_sampling.app.files import write_csv, write_predictions
from lightning_sampling.app.operating_point import Curve, Target
from lightning_sampling.app.scores import Evaluated
from lightning_sampling.app.summary import describe_outputs, describe_scores
from lightning_sampling.engine.arrays import Array
from lightning_sampling.integrations.lightning.monitor import SamplingMonitor
from lightning_sampling.reporting.breakdown import spread_by_size
from lightning_sampling.reporting.text_table import format_table

_MOST_ROWS = 20
_OPTIONS = (
    "model.decision",
    "threshold.precision=0.9, threshold.recall=0.9 or threshold.miss_cost=20",
)


class RunReport(Callback):
    """Writes the best checkpoint's results on validation and test data, on rank 0."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title = folder, title

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_final = trainer.state.fn == "validate" and trainer.is_global_zero
        if is_final and isinstance(pl_module, Classifier):
            self._write_predictions(trainer, pl_module, "val", "val_predictions.csv")
            if trainer.ckpt_path:
                _store_rule(
                    pl_module, Path(trainer.ckpt_path), self.folder / "checkpoints/last.ckpt"
                )
            if vars(trainer)["datamodule"].dataset("test") is None:
                print(f"\n{describe_outputs(pl_module, *_OPTIONS)}")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero or not isinstance(model := pl_module, Classifier):
            return
        results = model.evaluated
        assert results is not None
        self._write_predictions(trainer, model, "test", "predictions.csv")
        parts = [self._report_classes(model, results)]
        if model.yes_no_classes or results.labels.min() == results.labels.max():
            parts.append(describe_scores(model, results, "test rows"))
        if len(model.yes_no_classes) == 1 and (
            curve := Curve.of(*results.question(*model.yes_no_classes))
        ):
            [rare] = model.yes_no_classes
            names = model.class_names[rare], model.class_names[1 - rare]
            draw_two_classes(
                self.folder / "precision_recall.png", names, curve, model.scores(results)
            )
        print("", *parts, describe_outputs(model, *_OPTIONS), sep="\n\n")

    def _write_predictions(
        self, trainer: Trainer, model: Classifier, split: str, name: str
    ) -> None:
        assert model.evaluated is not None
        probabilities, predicted, labels = (part.numpy() for part in model.evaluated)
        data: Any = vars(trainer)["datamodule"]
        if len(labels) == len(data.dataset(split)):  # Not under limit_test_batches.
            identifiers = data.identifiers(split) if hasattr(data, "identifiers") else {}
            classes = {"label": labels, "predicted": predicted}
            write_predictions(
                self.folder / name, identifiers, classes, probabilities, model.class_names
            )

    def _report_classes(self, model: Classifier, results: Evaluated) -> str:
        names, counts = model.class_names, model.train_counts.numpy(force=True)
        hits, tested, claimed = results.counts()
        drawn = drawn_by_epoch(self.folder, names)
        total = np.sum(list(drawn.values()), axis=0) if drawn else np.full(len(names), np.nan)
        columns: dict[str, Array] = {
            "training count": counts,
            "share drawn": total / total.sum(),
            "test recall": (hits / tested).numpy(),
            "precision": (hits / claimed).numpy(),
            "test count": tested.numpy(),
        }
        if len(model.yes_no_classes) > 1:
            rankings = (
                results.ranking(label)["average_precision"] for label in model.yes_no_classes
            )
            columns["average precision"] = np.array([*rankings])
            columns["threshold"] = np.array(model.thresholds())
        header = ["class", *columns]
        cells = [[round(value, 6) for value in column.tolist()] for column in columns.values()]
        rows = list(zip(names, *cells, strict=True))
        write_csv(self.folder / "classes.csv", header, rows)
        if drawn:
            by_epoch = {epoch: row / row.sum() for epoch, row in drawn.items()}
            recall = columns["test recall"]
            draw_run(self.folder / "sampling.png", self.title, names, counts, by_epoch, recall)
        shown = [[*map(_shown, rows[at])] for at in spread_by_size(counts, _MOST_ROWS)]
        return format_table(header, shown, len(names))


def _store_rule(model: Classifier, best: Path, last: Path) -> None:
    """A run that is taken up with another rule or aim may not save its checkpoints again."""
    rule = model.hparams["decision"], asdict(model.target or Target())
    for path in (best, last):
        with suppress(DamagedCheckpoint):
            checkpoint = read_checkpoint(path)
            settings = checkpoint["hyper_parameters"]
            point = checkpoint.setdefault(OPERATING_POINT_KEY, {"target": None, "curves": []})
            if (settings["decision"], point["target"]) != rule:
                settings["decision"], point["target"] = rule
                if path == best:
                    model.on_save_checkpoint(checkpoint)
                AtomicCheckpointIO().save_checkpoint(checkpoint, path)


def saved_monitor(folder: Path) -> SamplingMonitor:
    """From the last checkpoint, since testing loads the best one, and spawned ranks are gone."""
    monitor, last = SamplingMonitor(), folder / "checkpoints" / "last.ckpt"
    with suppress(DamagedCheckpoint):  # A run that had nothing left to train did not write one.
        if state := read_checkpoint(last)["callbacks"].get(monitor.state_key):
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


def _shown(value: Any) -> str:
    if not isinstance(value, float):
        return value if isinstance(value, str) else f"{value:,}"
    if not np.isfinite(value):
        return "-"
    return f"{value:.1%}" if value >= 0.01 or not value else f"{value:.3%}"

"""One training run, from a config to a folder of results."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule, Trainer, seed_everything
from omegaconf import DictConfig

from lightning_sampling.app.checkpoints import AtomicCheckpointIO, read_checkpoint
from lightning_sampling.app.classifier import Classifier
from lightning_sampling.app.config import build, factory, plain, target_of
from lightning_sampling.app.messages import say
from lightning_sampling.app.predict import DataRecipe
from lightning_sampling.app.report import RunReport, saved_monitor
from lightning_sampling.app.settings import SavedSettings, check_top_level
from lightning_sampling.datamodules.module import SamplingDataModule
from lightning_sampling.datamodules.splitting import SplitDataModule
from lightning_sampling.errors import SamplingError, listing, whole_number
from lightning_sampling.integrations.lightning.trainers import length_under
from lightning_sampling.labels.finding import find_labels

_SHARED = ("seed", "batch_size", "global_batch_size")


def train(config: DictConfig) -> float | None:
    """Fit, then score the best checkpoint. Returns its validation score, for a sweeper."""
    check_top_level(config)
    seed_everything(whole_number("seed", config.seed, least=0), verbose=False)
    data = build_data(config)
    if isinstance(data, SplitDataModule):
        say(data.describe())
    if config.preview:
        preview(data, config)
        return None
    folder = Path(config.output_dir)
    settings = SavedSettings(config, data)
    checkpoint = _resume_from(config, folder, settings)
    model, trainer = build_model(config, data), build_trainer(config, folder, settings)
    if trainer.max_steps > 0:
        trainer.fit_loop.max_epochs = _epochs_of_run(config, data, trainer.world_size)
    trainer.fit(model, data, ckpt_path=checkpoint, weights_only=True)

    best = getattr(trainer.checkpoint_callback, "best_model_path", None) or None
    metrics: dict[str, float] = {}
    for split, evaluate in (("val", trainer.validate), ("test", trainer.test)):
        if data.dataset(split) is not None:
            for scores in evaluate(model, data, ckpt_path=best, verbose=False, weights_only=True):
                metrics |= scores
    if trainer.is_global_zero:
        if best:
            epoch = read_checkpoint(best)["epoch"]
            print(f"\nThese scores are from epoch {epoch}, the best by {config.monitor}.", end="")
        _finish(folder, metrics, trainer.world_size, config.monitor)
    return metrics.get(config.monitor)


def build_data(config: DictConfig) -> SamplingDataModule:
    options = plain(config.data)
    # The defaults give way to what the user typed.
    options |= {name: config.sampler[name] for name in _SHARED if name in config.sampler}
    if options.get("batch_size") is not None:
        options["global_batch_size"] = None
    data: SamplingDataModule = build(options, sampler=factory(config.sampler))
    return data


def build_model(config: DictConfig, data: SamplingDataModule) -> LightningModule:
    options = plain(config.model)
    make = factory(options, _recursive_="net" not in options)
    is_reference = Classifier in getattr(target_of(options), "__mro__", ())
    model: LightningModule = make(**_describe(data)) if is_reference else make()
    if config.weights:
        saved = read_checkpoint(config.weights)["state_dict"]
        own = model.state_dict()
        if unfit := [
            name for name in own if name not in saved or saved[name].shape != own[name].shape
        ]:
            raise SamplingError(f"{config.weights} does not fit this model at {listing(unfit, 5)}.")
        model.load_state_dict(saved, strict=False)
    return model


def build_trainer(config: DictConfig, folder: Path, settings: SavedSettings) -> Trainer:
    wanted = {name: options for name, options in plain(config.callbacks).items() if options}
    if not config.trainer.get("enable_progress_bar", True):
        wanted.pop("progress", None)
    callbacks = list(map(build, wanted.values()))
    title = config.sampler._target_.rpartition("lightning_sampling.")[2]
    options = [
        f"{name}={value}"
        for name, value in plain(config.sampler).items()
        if _is_notable(name, value)
    ]
    callbacks += [
        RunReport(folder, f"{title}  {', '.join(options)}"),
        DataRecipe(plain(config.data)),
        settings,
    ]
    logger = build(config.logger) if config.get("logger") else False
    trainer: Trainer = build(
        config.trainer, callbacks=callbacks, logger=logger, plugins=[AtomicCheckpointIO()]
    )
    return trainer


def preview(data: SamplingDataModule, config: DictConfig) -> None:
    """Print the first epoch, and the last if a schedule makes it differ."""
    devices = config.trainer.devices
    count = len(devices) if hasattr(devices, "__iter__") and devices != "auto" else devices
    replicas = (count if isinstance(count, int) and count > 0 else 1) * config.trainer.num_nodes
    epochs = max(_epochs_of_run(config, data, replicas) or 0, 0) or None
    first, last = (data.preview(epoch, epochs, replicas) for epoch in (0, (epochs or 1) - 1))
    print(first if np.allclose(first.shares, last.shares) else f"{first}\n\n{last}")


def _epochs_of_run(config: DictConfig, data: SamplingDataModule, replicas: int) -> int | None:
    """Schedules and the second stage span `max_epochs`, which must not lie beyond `max_steps`."""
    options = plain(config.trainer)
    if options.get("max_steps", -1) <= 0:
        return options.get("max_epochs") and int(options["max_epochs"])
    limits = options.get("limit_train_batches") or 1.0, options.get("accumulate_grad_batches", 1)
    ends = options.get("max_epochs"), options["max_steps"]
    return length_under(*ends, data.steps_per_epoch(replicas), *limits).epochs


def _is_notable(name: str, value: Any) -> bool:
    return name in ("ratio", "power", "mix", "source") and isinstance(value, int | float | str)


def _describe(data: Any) -> dict[str, Any]:
    """What the reference classifier needs to know about the data."""
    train = data.dataset("train")
    labels = find_labels(train)
    if not labels.index_logits:
        raise SamplingError(
            f"The classifier needs labels from 0 up, not {listing(labels.classes, 5)}."
        )
    names = getattr(data, "class_names", None) or labels.output_names()
    if len(names) < 2:
        raise SamplingError(f"Every label is {names[0]!r}: a classifier needs two classes.")
    counts = np.bincount(labels.classes, labels.counts, len(names)).astype(int)
    return {
        "input_shape": list(train[0][0].shape),
        "class_names": names,
        "train_counts": counts.tolist(),
    }


def _resume_from(config: DictConfig, folder: Path, settings: SavedSettings) -> str | None:
    """The folder's own progress comes first, so that a requeued command does not start over."""
    last = folder / "checkpoints" / "last.ckpt"
    path = str(last) if last.exists() else config.ckpt_path
    if path:
        checkpoint = read_checkpoint(path)
        settings.check(checkpoint, path)
        over = checkpoint["epoch"] + 1 == config.trainer.max_epochs
        note = ", in its last epoch; raise trainer.max_epochs to train on" if over else ""
        say(f"Resuming from {path} at step {checkpoint['global_step']:,}{note}.")
    return path or None


def _finish(folder: Path, metrics: dict[str, float], world_size: int, monitor: str) -> None:
    history = saved_monitor(folder).history
    run = {
        "train/samples": sum(int(record["draws"]) for record in history.values()),
        "world_size": world_size,
    }
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    (folder / "metrics.json").write_text(json.dumps(finite | run, indent=2) + "\n")
    headline = [name for name in (monitor, monitor.replace("val/", "test/")) if name in metrics]
    print(
        "\n"
        + "".join(f"{name}: {metrics[name]:.4f}\n" for name in headline)
        + f"Results are in {folder}"
    )

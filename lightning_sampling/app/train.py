"""One training run, from a config to a folder of results."""

import json
import math
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.utilities.exceptions import SIGTERMException
from omegaconf import DictConfig

from lightning_sampling.app.checkpoints import AtomicCheckpointIO, read_checkpoint
from lightning_sampling.app.classifier import Classifier
from lightning_sampling.app.config import build, factory, plain
from lightning_sampling.app.files import write_text
from lightning_sampling.app.folder import SavedConfig, adopt_best, locked, resume_point
from lightning_sampling.app.hard_samples import describe_step
from lightning_sampling.app.messages import say
from lightning_sampling.app.models import build_model, load_weights
from lightning_sampling.app.operating_point import Target
from lightning_sampling.app.predict import DataRecipe
from lightning_sampling.app.report import RunReport, saved_monitor
from lightning_sampling.app.settings import (
    SavedSettings,
    check_top_level,
    keep_first_preset,
    saved_settings,
)
from lightning_sampling.app.summary import with_interval
from lightning_sampling.datamodules.module import SamplingDataModule
from lightning_sampling.datamodules.splitting import SplitDataModule
from lightning_sampling.datamodules.table import TableDataModule
from lightning_sampling.engine.length import length_under
from lightning_sampling.errors import SamplingError, listed, whole_number
from lightning_sampling.integrations.lightning.data_state import restore_data
from lightning_sampling.reporting.draw_log import DrawLog

_SHARED = ("seed", "batch_size", "global_batch_size")


def train(config: DictConfig) -> float | None:
    """Fit, then score the best checkpoint. Returns its validation score, for a sweeper."""
    check_top_level(config)
    seed_everything(whole_number("seed", config.seed, least=0), verbose=False)
    if config.preview:
        preview(_described(build_data(config)), config)
        return None
    if config.trace is not None:
        trace(config, Path(config.output_dir))
        return None
    with locked(folder := Path(config.output_dir)):
        metrics = _run(config, folder)
    score = metrics.get(config.monitor)
    return None if score is None or math.isnan(score) else score


def _run(config: DictConfig, folder: Path) -> dict[str, float]:
    target = Target(**plain(config.threshold))
    path, checkpoint = resume_point(folder, config.ckpt_path)
    data = _data_of_run(config, path, checkpoint)
    start = read_checkpoint(config.weights) if config.weights and not path else {}
    if path:
        adopt_best(folder, path, checkpoint)
        _announce_resume(config, path, checkpoint)
    elif start and isinstance(data, TableDataModule):
        data.load_state_dict(_preprocessing_of(start, config.weights))
    model = build_model(config, _described(data), target, checkpoint)
    if start:
        load_weights(model, start["state_dict"], config.weights)
    del checkpoint, start
    headline = model.headline if isinstance(model, Classifier) else "balanced_accuracy"
    config.monitor = config.monitor or f"val/{headline}"
    saved_config = SavedConfig(folder, config)
    trainer = build_trainer(config, folder, [SavedSettings(config, data), saved_config])
    if trainer.max_steps > 0:
        trainer.fit_loop.max_epochs = _epochs_of_run(config, data, trainer.world_size)
    try:
        trainer.fit(model, data, ckpt_path=path)
        saved_config.write()
        return _score_best(trainer, model, data, folder, config.monitor)
    except SystemExit as stop:
        say(f"Stopped at step {trainer.global_step:,}. Run the same command in {folder} to go on.")
        if isinstance(stop, SIGTERMException):  # Its own status is 0, as if the run were done.
            raise SystemExit(128 + signal.SIGTERM) from None
        raise


def _data_of_run(
    config: DictConfig, path: str | None, checkpoint: dict[str, Any]
) -> SamplingDataModule:
    """If the run has begun, the config takes its defaults, and must match it in all else."""
    keep_first_preset(config, checkpoint)
    config.monitor = config.monitor or saved_settings(checkpoint).get("monitor")
    data = build_data(config)
    if path:
        restore_data(data, checkpoint)
        SavedSettings(config, data).check(checkpoint, path)
    return data


def _score_best(
    trainer: Trainer, model: LightningModule, data: SamplingDataModule, folder: Path, monitor: str
) -> dict[str, float]:
    best = getattr(trainer.checkpoint_callback, "best_model_path", None) or None
    epoch = read_checkpoint(best)["epoch"] if best else None
    metrics: dict[str, float] = {}
    for split, evaluate in (("val", trainer.validate), ("test", trainer.test)):
        if data.dataset(split) is not None:
            for scores in evaluate(model, data, ckpt_path=best, verbose=False):
                metrics |= scores
    if trainer.is_global_zero:
        if best and not math.isnan(metrics.get(monitor, math.nan)):
            print(f"\nThese scores are from epoch {epoch}, the best by {monitor}.", end="")
        _finish(folder, metrics, trainer.world_size, monitor)
    return metrics


def _described(data: SamplingDataModule) -> SamplingDataModule:
    if isinstance(data, SplitDataModule):
        say(data.describe())
    return data


def build_data(config: DictConfig) -> SamplingDataModule:
    options = plain(config.data)
    # The defaults give way to what the user typed.
    options |= {name: config.sampler[name] for name in _SHARED if name in config.sampler}
    if config.sampler.get("max_tokens") is not None or options.get("batch_size") is not None:
        options["global_batch_size"] = None
    if options["_target_"].endswith(".TableDataModule"):
        sampler = plain(config.sampler)
        named = [*listed(sampler.get("within")), *listed(sampler.get("bucket_by"))]
        options.setdefault("columns", [name for name in named if isinstance(name, str)])
    data: SamplingDataModule = build(options, sampler=factory(config.sampler))
    return data


def _preprocessing_of(checkpoint: Mapping[str, Any], path: str) -> dict[str, Any]:
    """Weights only make sense on the features that they were trained on."""
    if (state := checkpoint.get(TableDataModule.checkpoint_key)) is None:
        raise SamplingError(f"{path} was not trained on a table, so its inputs are not known.")
    say(f"The columns are read and scaled as they were for {path}.")
    return {name: part for name, part in state.items() if name not in ("classes", "id")}


def build_trainer(config: DictConfig, folder: Path, recorders: list[Callback]) -> Trainer:
    wanted = {name: options for name, options in plain(config.callbacks).items() if options}
    if (shows_progress := config.trainer.get("enable_progress_bar")) is None:
        shows_progress = sys.stdout.isatty()
    if not shows_progress:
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
        *recorders,
    ]
    logger = build(config.logger) if config.get("logger") else False
    trainer: Trainer = build(
        config.trainer,
        callbacks=callbacks,
        logger=logger,
        plugins=[AtomicCheckpointIO()],
        enable_progress_bar=shows_progress,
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


def trace(config: DictConfig, folder: Path) -> None:
    """Print a step's samples. The folder's checkpoint vouches that they are these data's."""
    log = (plain(config.callbacks).get("sample_history") or {}).get("folder") or folder / "draws"
    if not len(draws := DrawLog(log)):
        raise SamplingError(
            f"{folder} has no draws. Add trace to the command of a run, with its hydra.run.dir."
        )
    data = _data_of_run(config, *resume_point(folder, None))
    print(describe_step(data, draws.step(config.trace)))


def _epochs_of_run(config: DictConfig, data: SamplingDataModule, replicas: int) -> int | None:
    """Schedules and the second stage span `max_epochs`, which must not lie beyond `max_steps`."""
    options = plain(config.trainer)
    if options.get("max_steps", -1) <= 0:
        return options.get("max_epochs") and int(options["max_epochs"])
    limits = options.get("limit_train_batches") or 1.0, options.get("accumulate_grad_batches", 1)
    ends = options.get("max_epochs"), options["max_steps"]
    return length_under(*ends, data.steps_per_epoch(replicas), *limits).epochs


def _is_notable(name: str, value: Any) -> bool:
    if name in ("focus", "adapt"):
        return bool(value)
    return name in ("ratio", "power", "mix", "combine", "source") and isinstance(
        value, int | float | str
    )


def _announce_resume(config: DictConfig, path: str, checkpoint: Mapping[str, Any]) -> None:
    over = checkpoint["epoch"] + 1 == config.trainer.max_epochs
    note = ", in its last epoch; raise trainer.max_epochs to train on" if over else ""
    say(f"Resuming from {path} at step {checkpoint['global_step']:,}{note}.")


def _finish(folder: Path, metrics: dict[str, float], world_size: int, monitor: str) -> None:
    history = saved_monitor(folder).history
    run = {
        "train/samples": sum(int(record["draws"]) for record in history.values()),
        "world_size": world_size,
    }
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    write_text(folder / "metrics.json", json.dumps(finite | run, indent=2) + "\n")
    headline = [name for name in (monitor, monitor.replace("val/", "test/")) if name in metrics]
    lines = [f"{name}: {with_interval(metrics, name)}\n" for name in headline]
    print(f"\n{''.join(lines)}Results are in {folder}")

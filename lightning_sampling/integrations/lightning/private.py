"""Everything that touches Lightning's private state. Each use is tested with a real Trainer."""

from __future__ import annotations

import inspect
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from lightning_sampling.integrations.lightning.trainers import evaluation_loaders
from lightning_sampling.samplers.evaluation import EvaluationSampler

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_STAGES = ("ready", "started", "processed", "completed")


class Idle:
    """Stands in for the batch of a rank that has run out of samples. No hook ever sees it."""


# Who reads a loader


class Fetch(NamedTuple):
    trainer: Trainer
    for_training: bool


def current_fetch() -> Fetch | None:
    """What one of a Trainer's loops wants of the caller; None if other code, such as a hook, asks.

    No hook reaches a loader that was passed straight to `fit`, so the call stack has to tell.
    """
    fetching = False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        package, _, module = frame.f_globals.get("__name__", "").rpartition(".")
        if package == "lightning.pytorch.loops":
            if fetching and module.endswith("_loop"):
                for_training = module in ("fit_loop", "training_epoch_loop")
                return Fetch(frame.f_locals["self"].trainer, for_training)
            fetching = module == "fetchers"
    return None


# Where the fit loop is


def batches_done(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def epochs_closed(trainer: Trainer) -> int:
    """How many epochs have reached `on_train_epoch_end`."""
    progress: Any = trainer.fit_loop.epoch_progress.current
    return int(progress.processed)


def is_tuning(trainer: Trainer) -> bool:
    """The learning-rate finder swaps in a callback of its own, and expects to find it first."""
    return any(type(callback).__name__ == "_LRCallback" for callback in vars(trainer)["callbacks"])


def is_parting_validation(trainer: Trainer) -> bool:
    """Whether Lightning validates only because the run was told to stop."""
    every = trainer.val_check_batch
    if not trainer.should_stop or every is None:
        return False
    loop = trainer.fit_loop.epoch_loop
    step = loop.total_batch_idx if trainer.check_val_every_n_epoch is None else loop.batch_idx
    return (step + 1) % every != 0


# Where a checkpoint resumes


def write_position(
    checkpoint: dict[str, Any], epoch: int, step: int, *, last: bool, validate: bool
) -> None:
    """Rewrite a checkpoint's loop counters as "`step` batches of `epoch` are done".

    Lightning infers where to resume from how its counters differ, and goes wrong after an epoch's
    last batch, after a stop in mid-epoch, and on a second resume. From the two forms written here,
    between batches and before an epoch, it resumes correctly.
    """
    loop = checkpoint["loops"]["fit_loop"]
    epochs = dict(zip(_STAGES, [epoch + (step > 0)] * 2 + [epoch] * 2, strict=True))
    loop["epoch_progress"] = {"total": epochs, "current": dict(epochs)}

    batches = loop["epoch_loop.batch_progress"]
    total, current = batches["total"], batches["current"]
    if total["processed"] > total["completed"]:  # The loggers' step lags until the batch is over.
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1
    trained = total["processed"] - (current["processed"] - step if step else 0)
    loop["epoch_loop.batch_progress"] = _progress([trained] * 4, step, last)
    # A validation batch that started but did not end makes Lightning validate first, if one is due.
    loop["epoch_loop.val_loop.batch_progress"] = _progress([int(validate)] * 2 + [0] * 2, 0, False)


def _progress(total: Sequence[int], current: int, last: bool) -> dict[str, Any]:
    return {
        "total": dict(zip(_STAGES, total, strict=True)),
        "current": dict.fromkeys(_STAGES, current),
        "is_last_batch": last,
    }


# Evaluation on uneven shards


def with_batch_indices(sampler: EvaluationSampler) -> Any:
    """The `batch_sampler` from which a `BasePredictionWriter` reads each batch's indices."""
    from lightning.pytorch.overrides.distributed import _IndexBatchSamplerWrapper

    wrapper: Any = _IndexBatchSamplerWrapper(sampler)
    wrapper.seen_batch_indices = sampler
    return wrapper


def allow_uneven_shards(trainer: Trainer) -> None:
    """Have the running evaluation loop skip `Idle` batches, and weigh logged means rightly."""
    loop: Any = trainer._active_loop
    samplers = [getattr(loader, "sampler", None) for loader in evaluation_loaders(trainer)]
    if not any(isinstance(s, EvaluationSampler) and s.is_uneven for s in samplers):
        return
    restore_steps(trainer)
    if trainer.predicting:
        loop._predict_step = _skipping_idle(loop._predict_step)
    else:
        loop._evaluation_step = _keeping_ranks_in_step(loop._evaluation_step, trainer, samplers)


def restore_steps(trainer: Trainer) -> None:
    if trainer._active_loop is not None:
        for name in ("_predict_step", "_evaluation_step"):
            vars(trainer._active_loop).pop(name, None)


def _skipping_idle(run: Callable[..., None]) -> Callable[..., None]:
    def step(batch: Any, *position: Any) -> None:
        if not isinstance(batch, Idle):
            run(batch, *position)

    return step


def _keeping_ranks_in_step(
    run: Callable[..., None], trainer: Trainer, samplers: Sequence[Any]
) -> Callable[..., None]:
    results: Any = trainer._results

    def step(batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Any) -> None:
        fewest_steps = getattr(samplers[dataloader_idx], "fewest_steps", math.inf)
        with _steps_unsynced(results, when=batch_idx >= fewest_steps):
            if isinstance(batch, Idle):
                _sit_out(trainer, dataloader_idx if len(samplers) > 1 else None)
            else:
                run(batch, batch_idx, dataloader_idx, dataloader_iter)
            if fewest_steps == 0:
                _share_logged_keys(trainer, results, idle=isinstance(batch, Idle))
        # Lightning averages the sample count over ranks, and an integer would be truncated.
        for result in results.values():
            if result.is_tensor and result.meta.is_mean_reduction:
                result.cumulated_batch_size = result.cumulated_batch_size.to(result.value.dtype)

    return step


@contextmanager
def _steps_unsynced(results: Any, when: bool) -> Iterator[None]:
    """In a step that some ranks sit out, `on_step` values stay local. Epoch values still sync."""

    def update(key: str, value: Any, batch_size: int) -> None:
        sync = results[key].meta.sync
        should, sync.should = sync.should, False
        type(results).update_metrics(results, key, value, batch_size)
        sync.should = should

    if when:
        results.update_metrics = update
    try:
        yield
    finally:
        vars(results).pop("update_metrics", None)


def _sit_out(trainer: Trainer, dataloader_idx: int | None) -> None:
    trainer._logger_connector.on_batch_start(None, dataloader_idx)
    model, module = trainer.strategy.model, trainer.lightning_module
    if model is not None and model is not module:
        # DDP broadcasts buffers, such as BatchNorm's, in a forward that every rank must enter.
        trainer.strategy._forward_redirection(model, module, "extra_repr")
    trainer._logger_connector.on_batch_end()


def _share_logged_keys(trainer: Trainer, results: Any, idle: bool) -> None:
    """A rank with no samples logs rank 0's keys with no weight, so that it joins their syncs."""
    logged = [_log_call(result) for _, result in results.valid_items() if result.meta.on_epoch]
    for call in trainer.strategy.broadcast(logged):
        if not idle:
            continue
        if call["metric_attribute"]:
            call["value"] = trainer.lightning_module.get_submodule(call["metric_attribute"])
        else:
            call["value"] = torch.tensor(call["value"], device=trainer.strategy.root_device)
        results.log(**call, batch_size=0, sync_dist_fn=trainer.strategy.reduce)


def _log_call(result: Any) -> dict[str, Any]:
    meta = result.meta
    flags = "name prog_bar logger on_step on_epoch reduce_fx add_dataloader_idx metric_attribute"
    return {
        **{flag: getattr(meta, flag) for flag in flags.split()},
        "fx": meta.fx.partition(".")[0],
        "value": -math.inf if meta.is_max_reduction else math.inf if meta.is_min_reduction else 0.0,
        "sync_dist": meta.sync.should,
        "rank_zero_only": meta.sync.rank_zero_only,
    }

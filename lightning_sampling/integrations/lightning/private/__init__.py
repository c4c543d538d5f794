"""Everything that touches Lightning's private state. Each use is tested with a real Trainer.

This module only reads it, and imports no Lightning until it has a Trainer.
"""

import inspect
import traceback
from typing import Any, NamedTuple

from lightning_sampling.integrations.lightning.trainers import PACKAGES, lightning_of
from lightning_sampling.samplers.evaluation import EvaluationSampler


class Fetch(NamedTuple):
    trainer: Any
    for_training: bool


def current_fetch() -> Fetch | None:
    """What one of a Trainer's loops wants of the caller; None if other code, such as a hook, asks.

    No hook reaches a loader that was passed straight to `fit`, so the call stack has to tell.
    """
    fetching = False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        package, _, module = frame.f_globals.get("__name__", "").rpartition(".")
        if package.endswith(".loops") and package.removesuffix(".loops") in PACKAGES:
            if fetching and module.endswith("_loop"):
                for_training = module in ("fit_loop", "training_epoch_loop")
                return Fetch(frame.f_locals["self"].trainer, for_training)
            fetching = module == "fetchers"
    return None


def batches_done(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_loop.batch_progress.current.completed)


def is_tuning(trainer: Any) -> bool:
    """The learning-rate finder swaps in a callback of its own, and expects to find it first."""
    return any(type(callback).__name__ == "_LRCallback" for callback in vars(trainer)["callbacks"])


def is_parting_validation(trainer: Any) -> bool:
    """Whether Lightning validates only because the run was told to stop."""
    every = trainer.val_check_batch
    if not trainer.should_stop or every is None:
        return False
    loop = trainer.fit_loop.epoch_loop
    step = loop.total_batch_idx if trainer.check_val_every_n_epoch is None else loop.batch_idx
    return bool((step + 1) % every)


def with_batch_indices(trainer: Any, sampler: EvaluationSampler) -> Any:
    """The `batch_sampler` from which a `BasePredictionWriter` reads each batch's indices."""
    wrapper = lightning_of(trainer, "overrides.distributed")._IndexBatchSamplerWrapper(sampler)
    wrapper.seen_batch_indices = sampler
    return wrapper


def is_reloading(trainer: Any) -> bool:
    """Whether the fit loop is due to ask for a new training loader."""
    return trainer.state.fn == "fit" and bool(trainer.fit_loop._should_reload_train_dl)


def combination_mode(trainer: Any) -> str:
    return str(trainer.fit_loop._combined_loader._mode)


def combined_length(trainer: Any) -> int | None:
    """The steps of an epoch over all training loaders, before any limit, if all have a length."""
    sized_len = lightning_of(trainer, "utilities.data").sized_len
    lengths: list[Any] = list(map(sized_len, trainer.fit_loop._combined_loader.flattened))
    if None in lengths:
        return None
    return int((min if combination_mode(trainer) == "min_size" else max)(lengths))


def log_hyperparameters(data: Any) -> None:
    """Only `save_hyperparameters` turns this on. A subclass that has called it has chosen."""
    data._log_hyperparams = not hasattr(data, "_hparams")

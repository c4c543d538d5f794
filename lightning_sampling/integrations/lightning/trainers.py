"""What a Trainer's public properties say about its run. This imports no Lightning itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from torch.utils.data import DataLoader

from lightning_sampling.engine.length import RunLength
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning import private
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


Function = TypeVar("Function", bound=Callable[..., Any])


def never_compiled(function: Function) -> Function:
    """`torch.compiler.disable`, which has no types."""
    return cast(Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def is_running(trainer: Trainer | None) -> bool:
    return trainer is not None and trainer.state.status == "running"


def reload_period(trainer: Any) -> int:
    return int(trainer.reload_dataloaders_every_n_epochs)


def datamodule_of(trainer: Any) -> Any:
    return trainer.datamodule


def rank_options(trainer: Trainer | None) -> dict[str, Any]:
    """`num_replicas` and `rank` for a sampler. Without a Trainer, `torch.distributed` decides."""
    if trainer is None:
        return {"num_replicas": None, "rank": None}
    return dict(trainer.distributed_sampler_kwargs or {"num_replicas": 1, "rank": 0})


def check_rank(sampler: GlobalBatchSampler | EvaluationSampler, trainer: Trainer) -> None:
    ranks = {"num_replicas": sampler.num_replicas, "rank": sampler.rank}
    if ranks != rank_options(trainer):
        raise SamplingError(
            f"The sampler was built for {ranks}, but the Trainer runs {rank_options(trainer)}. "
            "Build the loader in a dataloader hook, and give it the sampler's class or a partial."
        )


def training_loaders(trainer: Trainer) -> list[Any]:
    return _flattened(trainer.train_dataloader)


def evaluation_loaders(trainer: Trainer) -> list[Any]:
    """Those of the loop that is running."""
    if trainer.predicting:
        return _flattened(trainer.predict_dataloaders)
    if trainer.testing:
        return _flattened(trainer.test_dataloaders)
    return _flattened(trainer.val_dataloaders)


def _flattened(loaders: Any) -> list[Any]:
    from lightning.pytorch.utilities import CombinedLoader

    return [] if loaders is None else CombinedLoader(loaders).flattened


def training_sampler(trainer: Trainer) -> GlobalBatchSampler | None:
    loaders = training_loaders(trainer)
    samplers = [getattr(loader, "batch_sampler", None) for loader in loaders]
    ours = [sampler for sampler in samplers if isinstance(sampler, GlobalBatchSampler)]
    if ours and len(loaders) > 1:
        raise SamplingError(
            f"train_dataloader returns {len(loaders)} loaders, whose position cannot be resumed. "
            "Return one, over a ConcatDataset, and mix its parts with ConcatSampler."
        )
    if ours and isinstance(loaders[0], DataLoader) and loaders[0].num_workers:
        raise SamplingError(
            "A DataLoader's workers start before a resumed Trainer sets the epoch. "
            "Use SamplingLoader or SamplingDataModule, which take num_workers too."
        )
    return ours[0] if ours else None


def run_length(trainer: Trainer | None, steps_per_epoch: int, optimisers: float = 0) -> RunLength:
    """What schedules span: up to whichever of `max_epochs` and `max_steps` comes first.

    Lightning counts the steps of each of the `optimisers` that a batch steps: by default, all.
    """
    if trainer is None:
        return RunLength()
    limits = trainer.limit_train_batches, trainer.accumulate_grad_batches
    optimisers = optimisers or len(trainer.optimizers) or 1
    max_steps = math.ceil(trainer.max_steps / optimisers) if trainer.max_steps > 0 else -1
    return length_under(private.chosen_max_epochs(trainer), max_steps, steps_per_epoch, *limits)


def length_under(
    max_epochs: int | None, max_steps: int, steps_per_epoch: int, limit: float, accumulate: int
) -> RunLength:
    """The arguments are the Trainer's. `limit` is a number of batches, or as a float, a part."""
    batches = (
        min(limit, steps_per_epoch) if isinstance(limit, int) else int(limit * steps_per_epoch)
    )
    ends = [max_epochs] if max_epochs is not None and max_epochs > 0 else []
    if max_steps > 0:
        ends.append(math.ceil(max_steps / max(1, math.ceil(batches / accumulate))))
        batches = min(batches, max_steps * accumulate)
    epochs = min(ends, default=None)
    return RunLength(epochs, batches if epochs == 1 else None)

"""What a Trainer's public properties say about its run. This imports no Lightning itself."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader

from lightning_sampling.errors import SamplingError
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


def is_running(trainer: Trainer | None) -> bool:
    return trainer is not None and trainer.state.status == "running"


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


def run_length(trainer: Trainer | None, steps_per_epoch: int) -> int | None:
    """The number of epochs that schedules span: `max_epochs`, or else what `max_steps` comes to."""
    if trainer is None:
        return None
    if trainer.max_epochs is not None and trainer.max_epochs > 0:
        return trainer.max_epochs
    if trainer.max_steps <= 0:
        return None
    limits = trainer.limit_train_batches, trainer.accumulate_grad_batches
    return epochs_to_reach(trainer.max_steps, steps_per_epoch, *limits)


def epochs_to_reach(max_steps: int, steps_per_epoch: int, limit: float, accumulate: int) -> int:
    """`limit` is as `limit_train_batches`: a number of batches, or as a float, a part of them."""
    batches = min(limit, steps_per_epoch) if isinstance(limit, int) else limit * steps_per_epoch
    return math.ceil(max_steps / max(1, math.ceil(int(batches) / accumulate)))

"""The data-parallel ranks of a Trainer's strategy."""

from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.trainers import lightning_of, rank_options
from lightning_sampling.samplers.agreement import check_pair
from lightning_sampling.samplers.base import GlobalBatchSampler


def has_strategy(trainer: Trainer, *names: str) -> bool:
    strategies = lightning_of(trainer, "strategies")
    return any(isinstance(trainer.strategy, getattr(strategies, name)) for name in names)


def data_parallel_group(trainer: Trainer | None) -> Any:
    """Tensor-parallel peers see the same batch, and must not be counted twice."""
    if trainer is not None and has_strategy(trainer, "ModelParallelStrategy"):
        strategy: Any = trainer.strategy
        return strategy.device_mesh["data_parallel"].get_group()
    return None


def is_sharded(trainer: Trainer) -> bool:
    """Whether every forward pass needs all ranks."""
    return has_strategy(trainer, "DeepSpeedStrategy", "FSDPStrategy", "ModelParallelStrategy")


def gather_objects[T](trainer: Trainer | None, value: T) -> list[T]:
    """Every data-parallel rank's value, in rank order."""
    if rank_options(trainer)["num_replicas"] == 1 or not dist.is_initialized():
        return [value]
    group = data_parallel_group(trainer)
    values = [value] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group)
    return values


def check_ranks_agree(trainer: Trainer | None, fingerprint: Mapping[str, Any]) -> None:
    first, *others = gather_objects(trainer, fingerprint)
    for rank, other in enumerate(others, 1):
        check_pair((0, rank), first, other)


def check_samplers_agree(trainer: Trainer | None, sampler: GlobalBatchSampler) -> None:
    if trainer is not None and dist.is_initialized():
        sampler.agree_on_seed(trainer.strategy.broadcast(sampler.seed))
    check_ranks_agree(trainer, sampler.fingerprint())
    sampler.is_checked_across_ranks = True


def gather_predictions(trainer: Trainer, predictions: Any) -> list[Any]:
    """Every rank's batches from `trainer.predict`, in dataset order. Call it on all ranks.

    With several prediction sets, call it for each set's list.
    """
    return [batch for batches in gather_objects(trainer, predictions or []) for batch in batches]

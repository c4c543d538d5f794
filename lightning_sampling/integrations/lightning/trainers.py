"""What a Trainer's public properties say about its run. This imports no Lightning itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import DataLoader

from lightning_sampling.engine.arrays import Array
from lightning_sampling.engine.length import RunLength, length_under
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.evaluation import EvaluationSampler
from lightning_sampling.transfers import to_device

if TYPE_CHECKING:
    from lightning_sampling.integrations.lightning.bases import Trainer

PACKAGES = "lightning.pytorch", "pytorch_lightning"
_FILLED_IN_EPOCHS = 1000
_given_epochs: WeakKeyDictionary[Trainer, int | None] = WeakKeyDictionary()


def never_compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """`torch.compiler.disable`, which has no types."""
    return cast(Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def lightning_of(trainer: Trainer, module: str = "") -> Any:
    """The package that the Trainer is of, or one of its modules."""
    return _module_beside(type(trainer.fit_loop).__module__, module)


@cache  # It is asked at every step.
def _module_beside(loop: str, module: str) -> Any:
    package = loop.partition(".loops")[0]
    return import_module(f"{package}.{module}" if module else package)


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
    return _flattened(trainer, trainer.train_dataloader)


def evaluation_loaders(trainer: Trainer) -> list[Any]:
    """Those of the loop that is running."""
    if trainer.predicting:
        return _flattened(trainer, trainer.predict_dataloaders)
    if trainer.testing:
        return _flattened(trainer, trainer.test_dataloaders)
    return _flattened(trainer, trainer.val_dataloaders)


def _flattened(trainer: Trainer, loaders: Any) -> list[Any]:
    if hasattr(loaders, "batch_sampler"):  # It is asked at every step.
        return [loaders]
    combined = lightning_of(trainer, "utilities").CombinedLoader
    return [] if loaders is None else combined(loaders).flattened


def training_sampler(trainer: Trainer) -> GlobalBatchSampler | None:
    """Ours, if the Trainer has no other training loader."""
    ours = own_training_loaders(trainer)
    return ours[""].batch_sampler if "" in ours else None


def own_training_loaders(trainer: Trainer) -> dict[str, Any]:
    """Those with a sampler of ours, by key or position. A lone loader's name is empty."""
    loaders, given = training_loaders(trainer), trainer.train_dataloader
    names = [""] if len(loaders) == 1 else loader_keys(given, len(loaders))
    ours = {
        name: loader
        for name, loader in zip(names, loaders, strict=True)
        if isinstance(getattr(loader, "batch_sampler", None), GlobalBatchSampler)
    }
    for name, loader in ours.items():
        if isinstance(loader, DataLoader) and (loader.num_workers or name):
            raise SamplingError(
                "A plain DataLoader cannot keep our sampler's position if it has workers, or is "
                "one of several. Use SamplingLoader or SamplingDataModule, which take num_workers."
            )
    return ours


def loader_keys(given: Any, count: int) -> list[str]:
    """The keys of what a dataloader hook returned, or its positions. A bare loader has neither."""
    loaders = getattr(given, "iterables", given)
    if isinstance(loaders, Mapping) and len(loaders) == count:
        return [*map(str, loaders)]
    return [""] if count == 1 else [*map(str, range(count))]


def named_loader(trainer: Trainer, name: object, asker: str) -> tuple[str, Any]:
    """A `SamplingLoader` of the fit, with its key. `name` may be None if there is only one."""
    ours = {k: v for k, v in own_training_loaders(trainer).items() if hasattr(v, "recent_indices")}
    if not ours:
        raise SamplingError(f"{asker} needs a fit on a SamplingDataModule or SamplingLoader.")
    is_clear = "" in ours or (name is None and len(ours) == 1)
    if (key := next(iter(ours)) if is_clear else str(name)) not in ours:
        raise SamplingError(f"{asker} needs loader=, one of {listing(ours)}.")
    return key, ours[key]


def current_batch(trainer: Trainer, name: object, asker: str) -> tuple[Any, int]:
    """A `SamplingLoader` of the fit, and the step of its own epoch that is being trained on."""
    key, loader = named_loader(trainer, name, asker)
    step = next(reversed(loader.recent_indices), 0) if key else max(trainer.fit_loop.batch_idx, 0)
    return loader, step


def run_length(trainer: Trainer | None, steps_per_epoch: int, optimisers: float = 0) -> RunLength:
    """What schedules span: up to whichever of `max_epochs` and `max_steps` comes first.

    Lightning counts the steps of each of the `optimisers` that a batch steps: by default, all.
    """
    if trainer is None:
        return RunLength()
    limits = trainer.limit_train_batches, trainer.accumulate_grad_batches
    optimisers = optimisers or len(trainer.optimizers) or 1
    max_steps = math.ceil(trainer.max_steps / optimisers) if trainer.max_steps > 0 else -1
    return length_under(_chosen_max_epochs(trainer), max_steps, steps_per_epoch, *limits)


def note_max_epochs(trainer: Trainer) -> None:
    """A fit fills in a missing `max_epochs` before any hook, so only an earlier look can tell."""
    _given_epochs.setdefault(trainer, trainer.max_epochs)


def _chosen_max_epochs(trainer: Trainer) -> int | None:
    """None if it may be the number that Lightning fills in when there is no limit."""
    is_chosen = trainer.max_steps != -1 or _given_epochs.get(trainer) is not None
    return trainer.max_epochs if is_chosen or trainer.max_epochs != _FILLED_IN_EPOCHS else None


def on_device(values: Array, trainer: Trainer) -> torch.Tensor:
    return to_device(torch.from_numpy(values), trainer.strategy.root_device)


def early_device(trainer: Trainer, loader: Any, loaders: list[Any]) -> torch.device | None:
    """Where a loader may put its batches itself. None if other code would see them on the way."""
    device, model = trainer.strategy.root_device, trainer.lightning_module
    is_wanted = loader.device_feed and device.type in ("cuda", "cpu")
    if not is_wanted or not any(loader is each for each in loaders):
        return None
    is_overridden = lightning_of(trainer, "utilities.model_helpers").is_overridden
    hooks = "on_before_batch_transfer", "transfer_batch_to_device"
    owners = model, datamodule_of(trainer)
    return None if any(is_overridden(hook, each) for hook in hooks for each in owners) else device

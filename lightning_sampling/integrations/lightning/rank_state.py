"""What a run depends on beside its weights, and Lightning's checkpoints leave out."""

import random
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.private import logged
from lightning_sampling.integrations.lightning.ranks import gather_objects, has_strategy, is_sharded


def generator_states(trainer: Trainer) -> dict[str, Any]:
    """Of the global generators, which dropout draws from."""
    _, words, *rest = np.random.get_state()  # noqa: NPY002
    states = {
        "random": random.getstate(),
        "numpy": (torch.from_numpy(np.array(words, np.int64)), *rest),
        "cpu": torch.get_rng_state(),
    }
    if (device := trainer.strategy.root_device).type in ("cuda", "mps"):
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_generators(trainer: Trainer, states: dict[str, Any]) -> None:
    words, *rest = states["numpy"]
    numpy_state: Any = "MT19937", words.numpy(force=True), *rest
    random.setstate(states["random"])
    np.random.set_state(numpy_state)  # noqa: NPY002
    torch.set_rng_state(states["cpu"].cpu())
    if (device := trainer.strategy.root_device).type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type].cpu(), device)


def keepers(trainer: Any) -> list[Any]:
    """The callbacks that have a state of their own on each rank."""
    return [callback for callback in trainer.callbacks if hasattr(callback, "load_rank_state")]


def gather_callbacks(trainer: Any) -> None:
    """Have callbacks pool what each rank holds, which they can only do while all are together."""
    for callback in trainer.callbacks:
        if hasattr(callback, "pool_ranks"):
            callback.pool_ranks(trainer)


def gather_ranks(trainer: Trainer, own: dict[str, Any], together: bool) -> list[Any]:
    """Each rank's state; unless they save `together`, only this rank's."""
    if not together or trainer.world_size == 1 or not dist.is_initialized():
        return [own]
    ranks = [own] * trainer.world_size
    dist.all_gather_object(ranks, own)
    return ranks


def restore_ranks(trainer: Trainer, ranks: list[Any], is_mid_epoch: bool) -> None:
    own = ranks[trainer.global_rank % len(ranks)]
    if len(ranks) == trainer.world_size:  # Otherwise ranks would come to share their dropout.
        restore_generators(trainer, own["generators"])
    for keeper, state in zip(keepers(trainer), own.get("callbacks", ()), strict=False):
        keeper.load_rank_state(state)
    if is_mid_epoch:
        logged.restore_training_sums(trainer, own["sums"])


def save_gradients(trainer: Trainer, together: bool) -> dict[str, torch.Tensor]:
    """Those of an unfinished accumulation. The next step averages them over the ranks anyway."""
    is_plain = has_strategy(trainer, "SingleDeviceStrategy", "DDPStrategy")
    if not is_plain or is_sharded(trainer) or (trainer.world_size > 1 and not together):
        return {}
    parameters = dict(trainer.lightning_module.named_parameters())
    own = [name for name, parameter in parameters.items() if parameter.grad is not None]
    gradients = {}
    # A rank may have no gradient for a parameter that another has used.
    for name in sorted({name for names in gather_objects(trainer, own) for name in names}):
        gradient = parameters[name].grad
        gradient = torch.zeros_like(parameters[name]) if gradient is None else gradient.clone()
        gradients[name] = trainer.strategy.reduce(gradient, reduce_op="mean").cpu()
    return gradients


def restore_gradients(trainer: Trainer, gradients: dict[str, torch.Tensor]) -> None:
    for name, gradient in gradients.items():
        parameter = trainer.lightning_module.get_parameter(name)
        parameter.grad = gradient.to(parameter)

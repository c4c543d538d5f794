"""What `self.log` has gathered in an epoch, on which schedulers and early stopping depend."""

from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torchmetrics import Metric

_FLAGS = "name", "prog_bar", "logger", "on_step", "on_epoch", "enable_graph", "add_dataloader_idx"
_REDUCTIONS = {torch.mean: "mean", torch.sum: "sum", torch.max: "max", torch.min: "min"}


def latest_metrics(trainer: Any, compute: bool) -> dict[str, torch.Tensor]:
    """To `compute` the running ones first takes all ranks."""
    metrics = trainer.callback_metrics if compute else trainer._logger_connector._callback_metrics
    return {k: v.detach().cpu() for k, v in metrics.items() if isinstance(v, torch.Tensor)}


def restore_latest_metrics(trainer: Any, metrics: dict[str, torch.Tensor]) -> None:
    device = trainer.strategy.root_device
    trainer._logger_connector._callback_metrics.update(_moved(metrics, device))


def training_sums(trainer: Any) -> list[dict[str, Any]]:
    """This rank's running values, each with the call that logs it."""
    results = trainer.fit_loop.epoch_loop._results
    return [
        _saved(result)
        for _, result in results.valid_items()
        if result.meta.on_epoch and result.meta.sync.group in (None, _world())
    ]


def _world() -> Any:
    return torch.distributed.group.WORLD if torch.distributed.is_available() else None


def _saved(result: Any) -> dict[str, Any]:
    meta = result.meta
    call = {flag: getattr(meta, flag) for flag in (*_FLAGS, "fx", "metric_attribute")}
    call |= {"sync_dist": meta.sync.should, "rank_zero_only": meta.sync.rank_zero_only}
    metric = result if result.is_tensor else result.value
    return {
        "call": call | {"reduce_fx": _REDUCTIONS.get(meta.reduce_fx, "mean")},
        "states": [
            (_moved(part.metric_state, "cpu"), part.update_count) for part in _with_parts(metric)
        ],
    }


def _with_parts(metric: Any) -> list[Any]:
    """A sum of metrics, or a wrapper, keeps its state in others."""
    return [module for module in metric.modules() if isinstance(module, Metric)]


def restore_training_sums(trainer: Any, saved: list[dict[str, Any]]) -> None:
    results, device = trainer.fit_loop.epoch_loop._results, trainer.strategy.root_device
    for entry in saved:
        call, value = entry["call"], torch.zeros((), device=device)
        if call["metric_attribute"]:
            value = trainer.lightning_module.get_submodule(call["metric_attribute"])
        results.log(**call, value=value, batch_size=1, sync_dist_fn=trainer.strategy.reduce)
        result = results[f"{call['fx']}.{call['name']}"]
        result._forward_cache, metric = None, value if isinstance(value, Metric) else result
        for part, (state, updates) in zip(_with_parts(metric), entry["states"], strict=True):
            vars(part).update(_moved(state, device), _update_count=updates)


def validation_steps(trainer: Any) -> dict[int, int]:
    """By loader, the step under which its next `on_step` value is logged. It may be changed."""
    steps: dict[int, int] = trainer.fit_loop.epoch_loop.val_loop._seen_batches_per_dataloader
    return steps


def _moved(values: Any, device: torch.device | str) -> Any:
    return apply_to_collection(values, torch.Tensor, torch.Tensor.to, device)

"""Pick a sampler's feedback out of what steps return."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.feedback.protocol import Feedback
from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.loaders import EvaluationLoader
from lightning_sampling.integrations.lightning.ranks import gather_objects
from lightning_sampling.integrations.lightning.trainers import (
    evaluation_loaders,
    loader_keys,
    own_training_loaders,
)
from lightning_sampling.samplers.base import GlobalBatchSampler


def per_sample_values(
    outputs: Any, sampler: GlobalBatchSampler, source: str, size: int | None = None, name: str = ""
) -> torch.Tensor:
    """`name` is the loader's, if it is one of several."""
    size = size or sampler.size_of_step(sampler.step - 1)
    key = str(sampler.wanted_output(source))
    hook = "training_step" if source == "train" else "validation_step"
    values = outputs.get(key) if isinstance(outputs, Mapping) else None
    if isinstance(values, torch.Tensor) and values.shape in ((size,), (size, 1)):
        return values if values.ndim == 1 else values[:, 0]
    got = f"shape {tuple(values.shape)}" if isinstance(values, torch.Tensor) else "no such tensor"
    value = "Categorical(logits=logits).entropy()" if "entropy" in key else "losses"
    value = f"{{{name!r}: {value}, ...}}" if name else value
    raise SamplingError(
        f"{type(sampler).__name__} needs {key!r} of shape ({size},) from {hook}, but got {got}. "
        'End it with:\n    losses = F.cross_entropy(logits, y, reduction="none")\n'
        f'    return {{"loss": losses.mean(), "{key}": {value}}}'
    )


def outputs_for(name: str, outputs: Any, key: str, owns_bare: bool) -> Any:
    """Among several loaders, a step gives its values by each one's key or position."""
    values = outputs.get(key) if isinstance(outputs, Mapping) else None
    if not isinstance(values, Mapping | list | tuple):
        return outputs if owns_bare else None
    pairs = values.items() if isinstance(values, Mapping) else enumerate(values)
    named = {str(at) if name or len(values) > 1 else "": value for at, value in pairs}
    return {key: named.get(name)}


def owns_bare_losses(name: str, samplers: Mapping[str, GlobalBatchSampler]) -> bool:
    """Whether losses that name no loader are this one's: it is alone, or alone learns from them."""
    return not name or [k for k, v in samplers.items() if v.wanted_output("train")] == [name]


def offered_losses(trainer: Trainer, outputs: Any, name: str, size: int) -> torch.Tensor | None:
    """A copy of a loader's losses, if the step returned any. Nothing depends on them."""
    samplers = {key: loader.batch_sampler for key, loader in own_training_loaders(trainer).items()}
    own = outputs_for(name, outputs, Feedback.output, owns_bare_losses(name, samplers))
    losses = own.get(Feedback.output) if isinstance(own, Mapping) else None
    if not isinstance(losses, torch.Tensor) or losses.numel() != size:
        return None
    return losses.detach().reshape(-1).to(torch.float32, copy=True)


class ValidationLosses:
    """One validation's values, for a sampler that feeds on them."""

    def __init__(self, trainer: Trainer, sampler: GlobalBatchSampler) -> None:
        self._trainer, self._sampler = trainer, sampler
        self._loaders = evaluation_loaders(trainer)
        if not all(isinstance(loader, EvaluationLoader) for loader in self._loaders):
            raise SamplingError(
                "source='validation' needs val_dataloader to be an EvaluationLoader."
            )
        self._batches: list[tuple[int, Ints, torch.Tensor]] = []

    def add(self, outputs: Any, step: int, loader: int) -> None:
        rows = self._loaders[loader].rows_of(step)
        values = per_sample_values(outputs, self._sampler, "validation", len(rows))
        if step < len(self._loaders[loader].sampler):  # Not a stand-in.
            self._batches.append((loader, rows, values.detach().to(torch.float32, copy=True)))

    def report(self) -> None:
        """In the order of the sets and their rows, so that sums round alike on any ranks."""
        own = [(loader, rows, values.cpu().numpy()) for loader, rows, values in self._batches]
        batches = [batch for rank in gather_objects(self._trainer, own) for batch in rank]
        values, labels = [], []
        for loader in sorted({loader for loader, *_ in batches}):
            parts = [batch[1:] for batch in batches if batch[0] == loader]
            rows, found = (np.concatenate(column) for column in zip(*parts, strict=True))
            values.append(found[rows.argsort()])
            labels.append(self._labels_of(loader).take(np.sort(rows)))
        self._sampler.report_validation(np.concatenate(values), labels[0].join(labels))

    def _labels_of(self, position: int) -> Any:
        name = loader_keys(self._trainer.val_dataloaders, len(self._loaders))[position]
        return self._sampler.validation_labels(self._loaders[position].data, name)

"""What was drawn for the current step, with no change to the dataset."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.trainers import (
    current_batch,
    never_compiled,
    on_device,
)


class BatchInfo:
    """Tensors on the model's device, with a value for each row of this rank's batch.

    Each is worked out when first read.
    """

    def __init__(self, trainer: Trainer, loader: Any, step: int) -> None:
        self._trainer, self._loader, self._step = trainer, loader, step
        self._rows: Ints = loader.recent_indices[step]

    @classmethod
    @never_compiled
    def of(cls, trainer: Trainer, loader: object = None) -> "BatchInfo":
        """In `training_step`. Among several training loaders, give one's key or position."""
        if trainer.evaluating or trainer.sanity_checking or trainer.predicting:
            raise SamplingError("BatchInfo describes training batches: call it in training_step.")
        return cls(trainer, *current_batch(trainer, loader, "BatchInfo.of"))

    @cached_property
    @never_compiled
    def indices(self) -> torch.Tensor:
        """Positions in the training set."""
        return on_device(self._rows.astype(np.int64), self._trainer)

    @cached_property
    @never_compiled
    def sources(self) -> torch.Tensor:
        """The position of each sample's source among the sources."""
        return on_device(self._loader.sources_of(self._rows).astype(np.int64), self._trainer)

    @cached_property
    @never_compiled
    def weights(self) -> torch.Tensor:
        """For `(losses * weights).mean()`. They correct for `focus`, and for a batch's size."""
        weights = self._loader.sampler.loss_weights(self._step, self._rows)
        return on_device(weights.astype(np.float32), self._trainer)

    @cached_property
    @never_compiled
    def importance_weights(self) -> torch.Tensor:
        """In place of `weights`, these undo the whole sampler: the mean is that on natural data."""
        sampler = self._loader.sampler
        weights = sampler.importance_weights(self._step, self._rows).astype(np.float32)
        return on_device(weights * sampler.batch_weight(self._step), self._trainer)

    @cached_property
    @never_compiled
    def usual_tokens(self) -> float:
        """With `bucket_by`, the usual sum of lengths in a device's batch. A sum of losses over
        tokens, divided by this, counts a token alike in any batch."""
        return float(self._loader.sampler.usual_tokens(self._step))

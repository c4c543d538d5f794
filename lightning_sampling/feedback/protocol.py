"""What a sampler learns from losses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_sampling.engine.arrays import Array, Floats, Ints
from lightning_sampling.errors import SamplingError


class Losses(NamedTuple):
    """Finite values from all ranks, in an order that does not depend on their number.

    Each has its sample's stratum, its row in the training or validation set, and the number of its
    batch among those reported together. A sample may appear more than once.
    """

    values: Floats
    strata: Ints
    indices: Ints
    batches: Ints

    def where(self, kept: Array) -> "Losses":
        return Losses(self.values[kept], self.strata[kept], self.indices[kept], self.batches[kept])


class Feedback(ABC):
    """The only state that a sampler learns. A subclass writes `observe` and `weights`.

    Its attributes, which may be NumPy arrays, numbers and strings, are saved in checkpoints.
    """

    source = "train"
    """Whether it observes "train" or "validation" steps."""
    output = "per_sample_loss"
    """The key under which those steps return its values."""

    @abstractmethod
    def observe(self, losses: Losses) -> None:
        """Learn from one training step, or from one whole validation."""

    def observe_steps(self, losses: Losses) -> None:
        """Override this for speed, if the result cannot depend on how steps are grouped."""
        for batch in np.unique(losses.batches):
            self.observe(losses.where(losses.batches == batch))

    @abstractmethod
    def weights(self) -> Floats:
        """How hard each stratum is, for the sampler's `shares` and for the monitor."""

    def start_epoch(self) -> None:  # noqa: B027
        """Called between epochs, once every earlier loss has been observed."""

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


def paired(keys: Any, name: str, values: Any) -> tuple[Any, Floats]:
    """Feedback as a user gives it, in lists, arrays or tensors, as two arrays of one length."""
    if isinstance(keys, torch.Tensor):
        keys = keys.numpy(force=True)
    if isinstance(values, torch.Tensor):
        values = (
            values.double().numpy(force=True) if values.is_cpu else values.float().numpy(force=True)
        )
    keys, values = np.asarray(keys), np.asarray(values, np.float64)
    if keys.ndim != 1 or values.shape != keys.shape:
        raise SamplingError(
            f"Got {name} of shape {keys.shape} and values of shape {values.shape}: give one value "
            "a sample, computed with reduction='none'."
        )
    return keys, values

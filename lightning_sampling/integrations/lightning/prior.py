"""Correct for resampling, with the exact class shares that each batch was drawn with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.loaders import SamplingLoader
from lightning_sampling.integrations.lightning.trainers import (
    current_batch,
    never_compiled,
    on_device,
)
from lightning_sampling.reporting.breakdown import Breakdown
from lightning_sampling.samplers.shuffle import ShuffleSampler

_TINY = 1e-30


@dataclass(frozen=True)
class ClassPrior:
    """Class shares, indexed by label: in the current batch's draw, and in the training set.

    >>> prior = ClassPrior(drawn=torch.tensor([0.5, 0.5]), natural=torch.tensor([0.9, 0.1]))
    >>> (torch.zeros(2) + prior.offset).softmax(-1)
    tensor([0.9000, 0.1000])
    """

    drawn: torch.Tensor
    natural: torch.Tensor
    weights_of_rows: Callable[[], torch.Tensor] | None = field(
        default=None, repr=False, compare=False
    )
    """This batch's importance weights, if a sample's chance depends on more than its class."""

    @classmethod
    @never_compiled  # It would be compiled anew for each block of steps.
    def of(
        cls, trainer: Trainer, num_classes: int | None = None, loader: object = None
    ) -> "ClassPrior":
        """The shares for the batch in `training_step`. It is cheap to call at every step.

        Give `num_classes` if the last classes might be absent from the training set, and the key
        or position of the `loader` if there are several.
        """
        own, step = current_batch(trainer, loader, "ClassPrior.of")
        sampler = own.sampler
        moment = sampler.epoch, sampler.shares_until(sampler.epoch, step), num_classes
        if own.latest_prior is None or own.latest_prior[0] != moment:
            drawn, natural = on_device(_shares_by_label(own, step, num_classes), trainer)
            is_even = getattr(sampler, "tree", None) is None and not sampler.focus
            by_class = isinstance(sampler, ShuffleSampler) or own.class_breakdown.is_sampled_by(
                sampler
            )
            by_row = None if by_class and is_even else partial(_weights_of_rows, trainer, loader)
            own.latest_prior = moment, cls(drawn, natural, by_row)
        prior: ClassPrior = own.latest_prior[1]
        return prior

    @property
    def log_drawn(self) -> torch.Tensor:
        return self.drawn.clamp_min(_TINY).log()

    @property
    def log_natural(self) -> torch.Tensor:
        return self.natural.clamp_min(_TINY).log()

    @property
    def offset(self) -> torch.Tensor:
        """Add this to the logits of a model trained with plain cross-entropy on these shares, and
        their softmax is the probability at the natural frequencies."""
        return torch.where(self.drawn > 0, self.log_natural - self.log_drawn, 0)

    def logit_adjusted_loss(
        self, logits: torch.Tensor, labels: torch.Tensor, tau: float = 1.0
    ) -> torch.Tensor:
        """Each sample's logit-adjusted loss (Menon et al., ICLR 2021).

        Whatever the sampler, the logits then treat all classes as equally likely, which suits
        balanced accuracy. Add `log_natural` to them for natural probabilities.
        """
        return F.cross_entropy(logits + tau * self.log_drawn, labels, reduction="none")

    def importance_weights(self, labels: torch.Tensor) -> torch.Tensor:
        """Weights that make the batch's mean loss an estimate of that on natural data."""
        if self.weights_of_rows is None:
            return (self.natural / self.drawn)[labels]
        if len(weights := self.weights_of_rows()) != len(labels):
            raise SamplingError(
                "This sampler's weights differ within a class, so importance_weights needs the "
                f"labels of all {len(weights)} samples of the batch, in order. Select afterwards."
            )
        return weights


@never_compiled
def _weights_of_rows(trainer: Trainer, loader: object) -> torch.Tensor:
    own, step = current_batch(trainer, loader, "ClassPrior.of")
    weights = own.sampler.importance_weights(step, own.recent_indices[step])
    return on_device(weights.astype(np.float32), trainer)


def _shares_by_label(loader: SamplingLoader, step: int, num_classes: int | None) -> Any:
    breakdown: Breakdown = loader.class_breakdown
    if breakdown.rows is not None:
        raise SamplingError("ClassPrior needs one label a sample, and these data have several.")
    labels = breakdown.labels
    # Labels that the loss ignores are no class, unless they have the share of one.
    drawn = breakdown.target_shares(loader.sampler, step)
    kept = [
        at
        for at, label in enumerate(labels.classes)
        if label != -100 and (label != -1 or drawn[at])
    ]
    if not replace(labels, classes=[labels.classes[at] for at in kept]).index_logits:
        raise SamplingError(
            f"ClassPrior needs labels that index the logits, not {listing(labels.classes, 3)}. "
            "Give the dataset integer `targets`."
        )
    shares = np.zeros((2, num_classes or labels.classes[-1] + 1), np.float32)
    columns = np.array(labels.classes, np.intp)[kept]
    shares[0, columns] = drawn[kept]
    shares[1, columns] = labels.counts[kept] / labels.counts[kept].sum()
    return shares

"""Correct for resampling, with the exact class shares that each batch was drawn with."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer

from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.integrations.lightning.loaders import SamplingLoader
from lightning_sampling.integrations.lightning.trainers import training_loaders
from lightning_sampling.reporting.breakdown import Breakdown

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

    @classmethod
    def of(cls, trainer: Trainer, num_classes: int | None = None) -> "ClassPrior":
        """The shares for the batch in `training_step`. It is cheap to call at every step.

        Give `num_classes` if the last classes might be absent from the training set.
        """
        loader = next(iter(training_loaders(trainer)), None)
        if not isinstance(loader, SamplingLoader):
            raise SamplingError(
                "ClassPrior.of needs a fit on a SamplingDataModule or SamplingLoader."
            )
        sampler, step = loader.sampler, trainer.fit_loop.batch_idx
        moment = sampler.epoch, step // (sampler.max_prefetch or len(sampler)), num_classes
        if loader.latest_prior is None or loader.latest_prior[0] != moment:
            shares = torch.from_numpy(_shares_by_label(loader, max(step, 0), num_classes))
            drawn, natural = shares.to(trainer.strategy.root_device, non_blocking=True)
            loader.latest_prior = moment, cls(drawn, natural)
        prior: ClassPrior = loader.latest_prior[1]
        return prior

    @cached_property
    def log_drawn(self) -> torch.Tensor:
        return self.drawn.clamp_min(_TINY).log()

    @cached_property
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
        return (self.natural / self.drawn)[labels]


def _shares_by_label(loader: SamplingLoader, step: int, num_classes: int | None) -> Any:
    breakdown: Breakdown = loader.class_breakdown
    labels = breakdown.labels
    if not labels.index_logits:
        raise SamplingError(
            f"ClassPrior needs labels that index the logits, not {listing(labels.classes, 3)}. "
            "Give the dataset integer `targets`."
        )
    shares = np.zeros((2, num_classes or labels.classes[-1] + 1), np.float32)
    columns = np.array(labels.classes, np.intp)
    shares[0, columns] = breakdown.target_shares(loader.sampler, step)
    shares[1, columns] = labels.counts / loader.sampler.size
    return shares

"""Each sample's part of the loss that a transformers model returns for a whole batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_sampling.errors import SamplingError

IGNORED = -100


def losses_of(logits: Tensor, labels: Tensor, problem: str | None, smoothing: float) -> Tensor:
    """`problem` is the config's `problem_type`. `labels` are aligned with the logits already."""
    if problem in ("regression", "multi_label_classification"):
        loss = F.mse_loss if problem == "regression" else F.binary_cross_entropy_with_logits
        return loss(logits.float(), labels.float().view_as(logits), reduction="none").mean(-1)
    if labels.is_floating_point() or labels.numel() * logits.shape[-1] != logits.numel():
        raise unknown_loss(f"logits {tuple(logits.shape)} and labels {tuple(labels.shape)}")

    def summed(logits: Tensor, labels: Tensor) -> Tensor:
        flat = logits.float().flatten(end_dim=-2), labels.flatten()
        each = F.cross_entropy(*flat, reduction="none", label_smoothing=smoothing)
        return each.view(len(labels), -1).sum(1)

    # A row at a time for tokens, as a float copy of all their logits can be gigabytes.
    rows = len(labels) if logits.ndim == 2 else 1
    sums = torch.cat([*map(summed, torch.split(logits, rows), torch.split(labels, rows))])
    return sums / counted(labels).clamp_min(1)


def counted(labels: Tensor) -> Tensor:
    """How many labels each sample has."""
    return (labels != IGNORED).reshape(len(labels), -1).sum(1)


def next_tokens(labels: Tensor) -> Tensor:
    return F.pad(labels[:, 1:], (0, 1), value=IGNORED)


def reweighted(loss: Tensor, parts: Tensor, weights: Tensor) -> Tensor:
    """The loss with each sample's part of it weighted, whatever the sum was divided by."""
    scale = (loss / parts.sum()).detach().nan_to_num(0, 0, 0)
    return loss + scale * ((weights - 1) * parts).sum()


def unknown_loss(reason: str) -> SamplingError:
    return SamplingError(
        f"SamplingTrainer cannot tell each sample's loss from {reason}. In a subclass, write "
        "per_sample_loss(self, outputs, inputs), which returns one value for each row."
    )

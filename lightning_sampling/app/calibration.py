"""Make probabilities hold at the natural class frequencies."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_CALIBRATION_VALUES = 1 << 20


def fit_calibration(logits: Tensor, labels: Tensor, natural: Tensor) -> tuple[Tensor, Tensor]:
    """A scale and a bias for balanced logits, fitted to held-out rows at the natural frequencies.

    The prior offset alone is right only for a calibrated network, which one that has memorised
    its rare samples is not. This is bias-corrected temperature scaling (Alexandari et al., 2020).
    Labels are softened as in Platt (1999), or a few rows that are all right would give certainty.
    """
    with torch.inference_mode(False), torch.enable_grad():
        doubt = 1 / (torch.bincount(labels) + 2)
        logits, labels = _thinned(logits, labels)
        own = F.one_hot(labels, len(natural)).bool()
        targets = torch.where(
            own, 1 - doubt[labels, None], doubt[labels, None] / (len(natural) - 1)
        )
        natural = natural.clone()
        support = torch.bincount(labels, minlength=len(natural))
        weights = (natural / support.clamp_min(1))[labels]
        # A class that is absent here says nothing about its bias, and is left as the prior has it.
        free, prior = support > 0, natural.clamp_min(1e-30).log()

        def loss(scale: Tensor, shift: Tensor) -> Tensor:
            losses = F.cross_entropy(
                logits * scale + prior + shift * free, targets, reduction="none"
            )
            return (weights * losses).sum() * len(labels)

        scale, shift = _minimise(loss, len(prior))
        return scale, prior + shift * free


def fit_label_calibration(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The same for independent labels: one scale, and a bias for each that the rows show."""
    with torch.inference_mode(False), torch.enable_grad():
        every = logits.numel() // _MOST_CALIBRATION_VALUES + 1
        logits, labels = logits[::every].clone(), labels[::every].clone()
        positives = labels.sum(0)
        targets = torch.where(
            labels > 0, 1 - 1 / (positives + 2), 1 / (len(labels) - positives + 2)
        )

        def loss(scale: Tensor, shift: Tensor) -> Tensor:
            adjusted = logits * scale + shift * (positives > 0)
            return F.binary_cross_entropy_with_logits(adjusted, targets, reduction="sum")

        return _minimise(loss, len(positives))


def _minimise(loss: Callable[[Tensor, Tensor], Tensor], classes: int) -> tuple[Tensor, Tensor]:
    """A scale and shifts, held weakly to 1 and 0."""
    log_scale, shift = (
        torch.zeros(shape, dtype=torch.float32, requires_grad=True) for shape in ((), (classes,))
    )
    optimiser = torch.optim.LBFGS([log_scale, shift], max_iter=40, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        total = loss(log_scale.exp(), shift) + log_scale**2 + 0.02 * (shift**2).sum()
        total.backward()  # type: ignore[no-untyped-call]
        return total

    optimiser.step(objective)  # type: ignore[no-untyped-call]
    return log_scale.detach().exp(), shift.detach()


def _thinned(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Bound the work by thinning the large classes; the weights make up for it."""
    support = torch.bincount(labels)
    most = max(_MOST_CALIBRATION_VALUES // logits.shape[1] ** 2, 20)
    order = labels.argsort(stable=True)
    place = torch.arange(len(labels)) - (support.cumsum(0) - support)[labels[order]]
    kept = order[place % (support // most + 1)[labels[order]] == 0]
    return logits[kept].clone(), labels[kept].clone()

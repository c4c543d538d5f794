"""Metrics that suit imbalance, and the calibration of probabilities."""

import torch
from torch import Tensor
from torchmetrics.functional.classification import (
    binary_auroc,
    binary_average_precision,
    binary_calibration_error,
)

# Training counts, as Liu et al. (CVPR 2019) define the three.
_SHOTS = {"many_shot": (101, torch.inf), "medium_shot": (20, 100), "few_shot": (0, 19)}
_MOST_CALIBRATION_VALUES = 1 << 20


def recalls(predicted: Tensor, labels: Tensor, classes: int) -> Tensor:
    """NaN for a class with no sample. Counting needs no classes x classes confusion matrix."""
    hits = torch.bincount(labels[predicted == labels], minlength=classes)
    return hits / torch.bincount(labels, minlength=classes)


def score(
    probabilities: Tensor, predicted: Tensor, labels: Tensor, train_counts: Tensor
) -> dict[str, Tensor]:
    """Means over classes leave out those that have no sample here."""
    classes = len(train_counts)
    recall = recalls(predicted, labels, classes)
    support, claimed = (torch.bincount(values, minlength=classes) for values in (labels, predicted))
    present = support > 0
    confidence, likeliest = probabilities.max(dim=1)
    scores = {
        "accuracy": (predicted == labels).float().mean(),
        "balanced_accuracy": recall[present].mean(),
        "macro_f1": (2 * recall * support / (support + claimed))[present].mean(),
        "worst_recall": recall[present].min(),
        "calibration_error": binary_calibration_error(
            confidence, likeliest == labels, validate_args=False
        ),
    }
    for name, (least, most) in _SHOTS.items():
        if (members := present & (train_counts >= least) & (train_counts <= most)).any():
            scores[f"{name}_accuracy"] = recall[members].mean()
    if classes == 2 and present.all():
        rare = int(train_counts[1] <= train_counts[0])
        chance, is_rare = probabilities[:, rare], (labels == rare).long()
        scores["average_precision"] = binary_average_precision(chance, is_rare, validate_args=False)
        scores["auroc"] = binary_auroc(chance, is_rare, validate_args=False)
        scores["mean_probability"], scores["positive_rate"] = chance.mean(), is_rare.float().mean()
    return scores


def fit_calibration(logits: Tensor, labels: Tensor, natural: Tensor) -> tuple[Tensor, Tensor]:
    """A scale and a bias for balanced logits, fitted to held-out rows at the natural frequencies.

    The prior offset alone is right only for a calibrated network, which one that has memorised
    its rare samples is not. This is bias-corrected temperature scaling (Alexandari et al., 2020).
    Labels are softened as in Platt (1999), or a few rows that are all right would give certainty.
    """
    with torch.inference_mode(False), torch.enable_grad():
        doubt = 1 / (torch.bincount(labels) + 2)
        logits, labels = _thinned(logits, labels)
        own = torch.nn.functional.one_hot(labels, len(natural)).bool()
        targets = torch.where(
            own, 1 - doubt[labels, None], doubt[labels, None] / (len(natural) - 1)
        )
        natural = natural.clone()
        support = torch.bincount(labels, minlength=len(natural))
        weights = (natural / support.clamp_min(1))[labels]
        # A class that is absent here says nothing about its bias, and is left as the prior has it.
        free, prior = support > 0, natural.clamp_min(1e-30).log()
        log_scale, shift = (
            torch.zeros((), requires_grad=True),
            torch.zeros_like(prior, requires_grad=True),
        )
        optimiser = torch.optim.LBFGS(
            [log_scale, shift], max_iter=40, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            optimiser.zero_grad()
            adjusted = logits * log_scale.exp() + prior + shift * free
            losses = torch.nn.functional.cross_entropy(adjusted, targets, reduction="none")
            loss = (weights * losses).sum() * len(labels) + log_scale**2 + 0.02 * (shift**2).sum()
            loss.backward()  # type: ignore[no-untyped-call]
            return loss

        optimiser.step(objective)  # type: ignore[no-untyped-call]
        return log_scale.detach().exp(), prior + shift.detach() * free


def _thinned(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Bound the work by thinning the large classes; the weights make up for it."""
    support = torch.bincount(labels)
    most = max(_MOST_CALIBRATION_VALUES // logits.shape[1] ** 2, 20)
    order = labels.argsort(stable=True)
    place = torch.arange(len(labels)) - (support.cumsum(0) - support)[labels[order]]
    kept = order[place % (support // most + 1)[labels[order]] == 0]
    return logits[kept].clone(), labels[kept].clone()

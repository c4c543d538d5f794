"""Metrics that suit imbalance, and their intervals.

Labels are a class for each sample, or for multi-label data a row of 0 and 1.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics.functional.classification import (
    binary_auroc,
    binary_average_precision,
    binary_calibration_error,
)

# Training counts, as Liu et al. (CVPR 2019) define the three.
_SHOTS = {"many_shot": (101, torch.inf), "medium_shot": (20, 100), "few_shot": (0, 19)}
_Z = 1.96


class Evaluated(NamedTuple):
    """A model's answers for some samples, and the right ones."""

    probabilities: Tensor
    predicted: Tensor
    labels: Tensor

    def counts(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each class: the hits, the samples that have it, and those that are said to."""
        _, predicted, labels = self
        if labels.ndim == 2:
            return (predicted * labels).sum(0), labels.sum(0), predicted.sum(0)
        hits, support, claimed = (
            torch.bincount(classes, minlength=self.probabilities.shape[1])
            for classes in (labels[predicted == labels], labels, predicted)
        )
        return hits, support, claimed

    def question(self, column: int) -> tuple[Tensor, Tensor]:
        """Each sample's probability of one class, and whether it has it."""
        has_it = self.labels[:, column] > 0 if self.labels.ndim == 2 else self.labels == column
        return self.probabilities[:, column], has_it

    def ranking(self, column: int) -> dict[str, float]:
        """NaN unless some samples have the class and some do not."""
        chances, has_it = self.question(column)
        is_mixed = has_it.any() and not has_it.all()
        return {
            name: float(metric(chances, has_it.long(), validate_args=False) if is_mixed else "nan")
            for name, metric in (
                ("average_precision", binary_average_precision),
                ("auroc", binary_auroc),
            )
        }


def rarer_class(train_counts: Tensor) -> int:
    return int(train_counts[1] <= train_counts[0])


def score(results: Evaluated, train_counts: Tensor) -> dict[str, float]:
    """Means leave out the classes that have no sample here. With only one, all scores are NaN."""
    hits, support, claimed = results.counts()
    recall, present = hits / support, support > 0
    f1 = (2 * hits / (support + claimed))[present].mean()
    if results.labels.ndim == 2:
        rankings = [[*results.ranking(label).values()] for label in range(len(support))]
        precision, auroc = torch.tensor(rankings).nanmean(0).tolist()
        return {"average_precision": precision, "auroc": auroc, "macro_f1": float(f1)}
    confidence, likeliest = results.probabilities.max(dim=1)
    scores: dict[str, Tensor | float] = {
        "accuracy": hits.sum() / support.sum(),
        "balanced_accuracy": recall[present].mean(),
        "macro_f1": f1,
        "worst_recall": recall[present].min(),
        "calibration_error": binary_calibration_error(
            confidence, likeliest == results.labels, validate_args=False
        ),
    }
    for name, (least, most) in _SHOTS.items():
        if (members := present & (train_counts >= least) & (train_counts <= most)).any():
            scores[f"{name}_accuracy"] = recall[members].mean()
    if len(support) == 2:
        rare = rarer_class(train_counts)
        scores |= results.ranking(rare) | {
            "precision": hits[rare] / claimed[rare],
            "recall": recall[rare],
            "mean_probability": results.probabilities[:, rare].mean(),
            "positive_rate": support[rare] / support.sum(),
        }
    return {name: float(value if present.sum() > 1 else "nan") for name, value in scores.items()}


def two_class_details(
    results: Evaluated, scores: Mapping[str, float], rare: int
) -> dict[str, float]:
    """The confusion counts, and a 95% interval for each headline score.

    A ranking score varies about as a share of the positives would. Balanced accuracy is the mean
    of two independent shares.
    """
    hits, support, claimed = (counts.tolist() for counts in results.counts())
    positives, negatives = support[rare], support[1 - rare]
    details: dict[str, float] = {
        "true_positives": hits[rare],
        "false_positives": claimed[rare] - hits[rare],
        "false_negatives": positives - hits[rare],
        "true_negatives": hits[1 - rare],
    }
    if not positives or not negatives:
        return details
    trials = {"precision": claimed[rare], "auroc": min(support)}
    for name in ("average_precision", "auroc", "precision", "recall"):
        if count := trials.get(name, positives):
            details[f"{name}_low"], details[f"{name}_high"] = wilson(scores[name], count)
    recalls = [(hit / count, count) for hit, count in zip(hits, support, strict=True)]
    for side, (name, sign) in enumerate((("low", -1), ("high", 1))):
        reach = math.hypot(*(wilson(recall, count)[side] - recall for recall, count in recalls))
        details[f"balanced_accuracy_{name}"] = scores["balanced_accuracy"] + sign * reach / 2
    return details


def wilson(share: float, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval, which is not empty even for a share of 0 or 1."""
    middle = share * trials + _Z**2 / 2
    reach = _Z * math.sqrt(max(share * (1 - share), 0) * trials + _Z**2 / 4)
    return max((middle - reach) / (trials + _Z**2), 0), min((middle + reach) / (trials + _Z**2), 1)

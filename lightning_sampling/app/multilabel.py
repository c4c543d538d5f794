"""The reference classifier for samples that have several labels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_sampling.app.calibration import fit_label_calibration
from lightning_sampling.app.classifier import Classifier
from lightning_sampling.errors import SamplingError


class MultiLabelClassifier(Classifier):
    """Answers yes or no for each label, with a binary loss and a threshold of its own.

    `train_size` is the number of training samples. The rest is as in `Classifier`.
    """

    def __init__(self, train_size: int, **options: Any) -> None:
        super().__init__(**options)
        if self.loss != "cross_entropy" or self.decision != "threshold":
            raise SamplingError(
                "With several labels a sample, each has a binary loss and a threshold: unset "
                "model.loss and model.decision."
            )
        self.train_size = train_size
        self.calibration_bias.zero_()

    @property
    def yes_no_classes(self) -> list[int]:
        return list(range(len(self.class_names)))

    def interpret(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self._probabilities(logits)
        return probabilities, (probabilities >= probabilities.new_tensor(self.thresholds())).long()

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._plain_losses(logits, labels)

    def _plain_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, labels.to(logits), reduction="none").mean(
            1
        )

    def _frequencies(self) -> Tensor:
        return self.train_counts.cpu().clamp_min(1) / self.train_size

    def _fit_calibration(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return fit_label_calibration(logits, labels)

    def _probabilities(self, logits: Tensor) -> Tensor:
        return torch.sigmoid(self._calibrated(logits))

"""A worked example of detection-style data: variable sizes, several labels, dict samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import Dataset
from torchmetrics.classification import MultilabelAveragePrecision

from lightning_sampling.labels.groups import aspect_ratio_groups


class DigitScenes(Dataset[dict[str, Any]]):
    """Rows or columns of one to four handwritten digits, of which the high ones are rare."""

    def __init__(self, part: str, size: int, imbalance: float = 30) -> None:
        pixels, digits = load_digits(return_X_y=True)
        self._part, self._pixels = (
            part,
            torch.tensor(pixels / 16, dtype=torch.float32).view(-1, 1, 8, 8),
        )
        pool = np.flatnonzero(
            np.array(["train", "train", "val", "test"])[np.arange(len(digits)) % 4] == part
        )
        chances = imbalance ** (-digits[pool] / 9)
        random = np.random.default_rng(size)
        self._scenes = [
            random.choice(pool, count, p=chances / chances.sum())
            for count in random.integers(1, 5, size)
        ]
        self._wide = random.random(size) < 0.7
        # These two attributes are all that the sampler reads.
        self.labels = [digits[scene].tolist() for scene in self._scenes]
        sides = [
            (len(s), 1) if wide else (1, len(s))
            for s, wide in zip(self._scenes, self._wide, strict=True)
        ]
        self.groups = aspect_ratio_groups(sides)

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image = torch.cat(
            list(self._pixels[self._scenes[index]]), dim=2 if self._wide[index] else 1
        )
        return {
            "image": image,
            "digits": torch.tensor(self.labels[index]),
            "name": f"{self._part}-{index}",
        }


class SceneTagger(LightningModule):
    """Says which digits a scene contains. It uses the sizes that come with a padded field."""

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.lr = lr
        self.cells = nn.Sequential(nn.Conv2d(1, 128, 8, stride=8), nn.ReLU(), nn.Conv2d(128, 10, 1))
        self.precision = nn.ModuleDict(
            {split: MultilabelAveragePrecision(10) for split in ("val", "test")}
        )

    def forward(self, batch: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        scores = self.cells(batch["image"]).flatten(2)
        rows, columns = (side // 8 for side in batch["image"].shape[2:])
        grid = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).to(self.device)
        padding = (grid * 8 >= batch["image_size"][:, None, 1:]).any(dim=2)
        logits = scores.masked_fill(padding[:, None], -torch.inf).amax(dim=2)
        return logits, torch.stack(
            [F.one_hot(digits, 10).amax(dim=0) for digits in batch["digits"]]
        )

    def training_step(self, batch: Mapping[str, Any]) -> Tensor:
        logits, present = self(batch)
        return F.binary_cross_entropy_with_logits(logits, present.float())

    def validation_step(self, batch: Mapping[str, Any]) -> None:
        self._score("val", batch)

    def test_step(self, batch: Mapping[str, Any]) -> None:
        self._score("test", batch)

    def _score(self, split: str, batch: Mapping[str, Any]) -> None:
        logits, present = self(batch)
        metric: Any = self.precision[split]
        metric.update(logits.sigmoid(), present)
        self.log(f"{split}/mean_average_precision", metric, prog_bar=True, batch_size=len(present))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.lr)

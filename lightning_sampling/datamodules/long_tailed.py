"""Balanced image sets made long-tailed, for trying and comparing samplers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_sampling.data.arrays import ArrayDataset
from lightning_sampling.data.bundled import fashion_mnist
from lightning_sampling.datamodules.splitting import SplitData, SplitDataModule
from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.engine.shuffle import derive_key, hashed, shuffled_range
from lightning_sampling.errors import SamplingError, number, whole_number
from lightning_sampling.labels.encoding import encode
from lightning_sampling.labels.finding import find_labels
from lightning_sampling.labels.groups import aspect_ratio_groups


class LongTailedDataModule(SplitDataModule, ABC):
    """Splits first and then thins the training rows, so evaluation sets are never resampled.

    Args:
        imbalance: the commonest class's training count over the rarest's. Counts fall
            exponentially with the label (Cui et al., CVPR 2019).
        positive: for the two-class form, the class that becomes label 1; the rest become 0.
        val_per_class: keep only this many validation images of each class.
        flipped: give this part of the training images another label, as a careless labeller would.
    """

    def __init__(
        self,
        imbalance: float = 10,
        positive: int | None = None,
        val_per_class: int | None = None,
        flipped: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.flipped = number("flipped", flipped, most=1)
        self.imbalance, self.positive = number("imbalance", imbalance, least=1), positive
        self.val_per_class = val_per_class and whole_number("val_per_class", val_per_class)
        if positive is not None and positive not in range(10):
            raise SamplingError(f"positive={positive!r} is not a class: use 0 to 9.")

    @abstractmethod
    def read(self) -> tuple[Array, Array, Sequence[str] | None, dict[str, Any]]:
        """Images from 0 to 255, labels, class names, and each split's rows before thinning."""

    def load(self) -> SplitData:
        images, originals, names, rows = self.read()
        targets = (
            originals if self.positive is None else (originals == self.positive).astype(np.int64)
        )
        counts = np.bincount(targets[rows["train"]])
        wanted = counts[0] * self.imbalance ** -np.linspace(0, 1, len(counts))
        rows["train"] = self._thin(rows["train"], targets, np.maximum(wanted + 1e-6, 1))
        if self.val_per_class:
            rows["val"] = self._thin(rows["val"], targets, np.full(len(counts), self.val_per_class))
        targets = self._flip(targets, rows["train"])
        kept = np.sort(np.concatenate(list(rows.values())))
        images = images[kept]
        ink = [np.maximum((images[:, 0] > 64).any(axis).sum(1), 1) for axis in (1, 2)]
        dataset = ArrayDataset(
            images / np.float32(255),
            targets[kept],
            classes=names if self.positive is None else None,
            # So that the concat and group samplers can be tried on the same data.
            sources=originals[kept],
            groups=aspect_ratio_groups(np.stack(ink, axis=1), boundaries=[0.7]),
        )
        rows = {split: kept.searchsorted(rows[split]) for split in rows}
        return SplitData(dataset, find_labels(dataset), rows)

    def flipped_samples(self) -> Ints:
        """The positions in the training set of those whose label was changed."""
        return self._to_flip(len(self.rows("train")))

    def _to_flip(self, count: int) -> Ints:
        order = shuffled_range(count, derive_key(self.splitter.seed, "flip"))
        return np.sort(order[: round(self.flipped * count)])

    def _flip(self, targets: Array, rows: Ints) -> Array:
        wrong, classes, changed = rows[self._to_flip(len(rows))], targets.max() + 1, targets.copy()
        shifts = 1 + hashed(derive_key(self.splitter.seed, "label"), wrong) % (classes - 1)
        changed[wrong] = (targets[wrong] + shifts) % classes
        return changed

    def _thin(self, rows: Ints, targets: Array, wanted: Array) -> Ints:
        rows = rows[shuffled_range(len(rows), derive_key(self.splitter.seed, "thin"))]
        kept = [rows[targets[rows] == label][: int(count)] for label, count in enumerate(wanted)]
        return np.sort(np.concatenate(kept))


class DigitsDataModule(LongTailedDataModule):
    """The UCI handwritten digits (Alpaydin and Kaynak) that scikit-learn bundles."""

    def read(self) -> tuple[Array, Array, Sequence[str] | None, dict[str, Any]]:
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        images = (pixels * (255 / 16)).astype(np.float32).reshape(-1, 1, 8, 8)
        return images, labels.astype(np.int64), None, self.splitter(encode(labels))


class FashionMNISTDataModule(LongTailedDataModule):
    """Fashion-MNIST, with 5,000 images of the first class for training and the full test set.

    The files are read from `root`, and downloaded there if absent. By default that is Debian's
    copy if there is one, or else the user's cache folder.
    """

    def __init__(
        self,
        root: str | None = None,
        imbalance: float = 100,
        url: str = fashion_mnist.URL,
        **options: Any,
    ) -> None:
        options.setdefault("val_size", 1 / 6)
        super().__init__(imbalance, **options)
        self.root = Path(root).expanduser() if root else fashion_mnist.default_root()
        self.url = url

    def prepare_data(self) -> None:
        fashion_mnist.download(self.root, self.url)

    def read(self) -> tuple[Array, Array, Sequence[str] | None, dict[str, Any]]:
        self.prepare_data()
        train, test = (fashion_mnist.read(self.root, part) for part in ("train", "t10k"))
        images, labels = (np.concatenate(pair) for pair in zip(train, test, strict=True))
        given = np.repeat([0, 2], [len(train[1]), len(test[1])])
        return images, labels, fashion_mnist.CLASSES, self.splitter(encode(labels), given=given)

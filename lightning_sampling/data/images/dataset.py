"""Image files as a dataset, and a default transform."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset

from lightning_sampling.data.images.decoding import load_image
from lightning_sampling.errors import one_of, positive_number, whole_number


class PackedStrings(Sequence[str]):
    """Strings in one buffer. A forked worker copies a list of them page by page as it reads."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._buffer = os.fsencode("\0".join(strings) + "\0")
        ends = np.flatnonzero(np.frombuffer(self._buffer, np.uint8) == 0)
        self._starts = np.concatenate([[0], ends + 1])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        return os.fsdecode(self._buffer[self._starts[index] : self._starts[index + 1] - 1])


class ImageTransform:
    """Resize to a square, and normalise to a float tensor with channels first.

    With `augment`, take a random crop of 70% to 100% of each side. With `mirror`, swap left and
    right in half of the images, which suits photographs, but not digits, text or X-rays.
    """

    def __init__(
        self,
        size: int = 64,
        augment: bool = False,
        mean: float | Sequence[float] = 0.5,
        std: float | Sequence[float] = 0.25,
        mirror: bool = False,
    ) -> None:
        self.size, self.augment, self.mirror = whole_number("size", size), augment, mirror
        spread = np.reshape(std, (-1, 1, 1))
        self._scale = (1 / (255 * spread)).astype(np.float32)
        self._shift = (np.reshape(mean, (-1, 1, 1)) / spread).astype(np.float32)

    def __call__(self, image: Image.Image) -> torch.Tensor:
        box = None
        zoom, x, y, coin = torch.rand(4).tolist() if self.augment or self.mirror else [0] * 4
        if self.augment:
            (width, height), cut = image.size, 0.3 * zoom
            box = (
                width * cut * x,
                height * cut * y,
                width * (1 - cut * (1 - x)),
                height * (1 - cut * (1 - y)),
            )
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box)
        image = ImageOps.mirror(image) if self.mirror and coin < 0.5 else image
        pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        return torch.from_numpy(np.multiply(pixels, self._scale, order="C") - self._shift)


class ImageDataset(Dataset[tuple[Any, ...]]):
    """(image, label) pairs, or (image,) where there are no `targets`."""

    def __init__(
        self,
        root: str,
        paths: Sequence[str],
        transform: Callable[[Image.Image], Any],
        targets: Any = None,
        classes: Sequence[str] | None = None,
        mode: str = "RGB",
        white: float | None = None,
    ) -> None:
        self.root, self.paths, self.transform = root, paths, transform
        self.targets, self.classes, self.mode = targets, classes, one_of("mode", mode, ("RGB", "L"))
        self.columns: dict[str, Any] = {}
        self.white = None if white is None else positive_number("white", white)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        path = os.path.join(self.root, self.paths[index])
        # Another transform may need every pixel. Twice the size leaves room for the crop.
        enough = 2 * self.transform.size if type(self.transform) is ImageTransform else None
        image = self.transform(load_image(path, self.mode, self.white, enough))
        if self.targets is None:
            return (image,)
        target = self.targets[index]
        return image, torch.tensor(target) if np.ndim(target) else int(target)

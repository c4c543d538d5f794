"""Image files as a dataset."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, default_collate

from lightning_sampling.data.batched import ReadBatch, Unfinished
from lightning_sampling.data.collate import Collate
from lightning_sampling.data.images.cache import ImageCache
from lightning_sampling.data.images.decoding import load_image
from lightning_sampling.data.images.transform import ImageTransform
from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.errors import one_of, positive_number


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
        self.cache: ImageCache | None = None
        self.white = None if white is None else positive_number("white", white)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if (own := self.own_transform) is None:
            image = self.transform(self._load(index, None))  # It may need every pixel.
        else:
            image = own.normalised(own.augmented(self._shrunk(index)))
        if self.targets is None:
            return (image,)
        target = self.targets[index]
        return image, torch.tensor(target) if np.ndim(target) else int(target)

    @property
    def own_transform(self) -> ImageTransform | None:
        return self.transform if type(self.transform) is ImageTransform else None

    def unfinished_reader(self) -> ReadBatch | None:
        return None if self.own_transform is None else self._read_pixels

    def _read_pixels(self, indices: Ints) -> Any:
        if (own := self.own_transform) is None:  # It has been replaced since.
            return Collate()([self[index] for index in indices.tolist()])
        images = [own.augmented(self._shrunk(index)) for index in indices.tolist()]
        labels = [] if self.targets is None else [np.asarray(self.targets)[indices]]
        labels = [each if each.ndim > 1 else each.astype(np.int64) for each in labels]
        return Unfinished([default_collate(images), *map(torch.from_numpy, labels)], own.normalised)

    def _shrunk(self, index: int) -> Array:
        own: Any = self.own_transform
        if self.cache is None or self.cache.recipe != own.recipe:
            return self._decode(index)
        return self.cache.get(index, self._decode)

    def _decode(self, index: int) -> Array:
        own: Any = self.own_transform
        pixels: Array = own.shrunk(self._load(index, 2 * own.size))  # Room for the crop.
        return pixels

    def _load(self, index: int, enough: int | None) -> Image.Image:
        return load_image(os.path.join(self.root, self.paths[index]), self.mode, self.white, enough)

"""Image files as a dataset, and a default transform."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import (
    SamplingError,
    one_of,
    positive_number,
    warn_about_data,
    whole_number,
)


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


def load_image(
    path: str, mode: str = "RGB", white: float | None = None, enough: int | None = None
) -> Image.Image:
    """Decode as a viewer would: upright, in 8 bits, and on white where it is transparent.

    `white` is the brightest value that an image of more than 8 bits can have. A JPEG is decoded
    at a half, a quarter or an eighth of its size, if that leaves `enough` pixels a side.
    """
    try:
        with Image.open(path) as file:
            image: Image.Image = file
            if enough is not None:
                image.draft(None, (enough, enough))
            ImageOps.exif_transpose(image, in_place=True)
            image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise SamplingError(
            f"Cannot use the image {path}: {error}. Replace or remove it."
        ) from error
    if image.mode[0] in "IF":  # Pillow's own conversion clips at 255, and turns these white.
        image = _to_8_bits(np.asarray(image), path, white)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _to_8_bits(pixels: Array, path: str, white: float | None) -> Image.Image:
    scale = 255 / (white or _usual_white(pixels, path))
    return Image.fromarray(np.rint(pixels * scale).clip(0, 255).astype(np.uint8))


def _usual_white(pixels: Array, path: str) -> float:
    """The file does not give its scale, so refuse values that the usual one would wipe out."""
    is_float = pixels.dtype.kind == "f"
    white = 1 if is_float else 65535
    darkest, brightest = pixels.min(), pixels.max()
    fix = "Set white to the brightest value that your images can have: 255, 4095 or 65535, say."
    fits = darkest >= -0.01 * white and brightest <= 1.01 * white
    turns_black = not is_float and 0 < brightest < 256
    if turns_black or not fits:
        raise SamplingError(
            f"The values of {path} run from {darkest:g} to {brightest:g}, where 0 to {white} is "
            f"expected. {fix}"
        )
    if 256 <= brightest < 4096:
        warn_about_data(f"Some 16-bit images use only 12 bits, and come out nearly black. {fix}")
    return white


class ImageTransform:
    """Resize to a square, and normalise to a float tensor with channels first.

    With `augment`, take a random crop of 70% to 100% of each side, and mirror half of the images.
    """

    def __init__(
        self,
        size: int = 64,
        augment: bool = False,
        mean: float | Sequence[float] = 0.5,
        std: float | Sequence[float] = 0.25,
    ) -> None:
        self.size, self.augment = whole_number("size", size), augment
        spread = np.reshape(std, (-1, 1, 1))
        self._scale = (1 / (255 * spread)).astype(np.float32)
        self._shift = (np.reshape(mean, (-1, 1, 1)) / spread).astype(np.float32)

    def __call__(self, image: Image.Image) -> torch.Tensor:
        box, mirror = None, False
        if self.augment:
            zoom, x, y, coin = torch.rand(4).tolist()
            (width, height), cut, mirror = image.size, 0.3 * zoom, coin < 0.5
            box = (
                width * cut * x,
                height * cut * y,
                width * (1 - cut * (1 - x)),
                height * (1 - cut * (1 - y)),
            )
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR, box)
        image = ImageOps.mirror(image) if mirror else image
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
        self.white = None if white is None else positive_number("white", white)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        path = os.path.join(self.root, self.paths[index])
        # Another transform may need every pixel. Twice the size leaves room for the crop.
        enough = 2 * self.transform.size if type(self.transform) is ImageTransform else None
        image = self.transform(load_image(path, self.mode, self.white, enough))
        return (image,) if self.targets is None else (image, int(self.targets[index]))

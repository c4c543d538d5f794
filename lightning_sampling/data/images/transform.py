"""The default transform, in three stages: one to cache, one for workers, and one for the device."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import whole_number
from lightning_sampling.transfers import to_device

_BILINEAR = Image.Resampling.BILINEAR


class ImageTransform:
    """Resize to a square, and normalise to a float tensor with channels first.

    With `augment`, take a random crop of 70% to 100% of each side, from a copy that is a seventh
    larger than `size`. With `mirror`, swap left and right in half of the images, which suits
    photographs, but not digits, text or X-rays.
    """

    crops_original = False
    """As in runs of format 1. Such images cannot be cached."""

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
        return self.normalised(self.augmented(self.shrunk(image)))

    @property
    def shrunk_size(self) -> int:
        return -(-self.size * 8 // 7) if self.augment else self.size

    @property
    def recipe(self) -> object:
        """All that `shrunk` depends on. Users may change it between epochs."""
        return self.size, self.augment, self.crops_original

    def shrunk(self, image: Image.Image) -> Array:
        """All that is not random. Channels come last."""
        if not self.augment:  # With Pillow, which stored models were scored with.
            image = image.resize((self.size, self.size), _BILINEAR)
        pixels = np.atleast_3d(np.array(image))
        if self.augment and not self.crops_original:
            return _resized(pixels, self.shrunk_size).numpy()
        return pixels

    def augmented(self, pixels: Array) -> torch.Tensor:
        """Still in 8 bits, with channels last. It may be a view of `pixels`."""
        zoom, x, y, coin = torch.rand(4).tolist() if self.augment or self.mirror else [0] * 4
        image = (
            self._cropped(pixels, 0.3 * zoom, x, y) if self.augment else torch.from_numpy(pixels)
        )
        return image.flip(1) if self.mirror and coin < 0.5 else image

    def normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        """An image or a batch, on any device."""
        pixels = pixels.movedim(-1, -3)
        scale, shift = (
            to_device(torch.from_numpy(part), pixels.device) for part in (self._scale, self._shift)
        )
        if len(scale) > pixels.shape[-3]:  # Grey, for a network that takes colours.
            pixels = pixels.repeat_interleave(len(scale), -3)
        if pixels.is_cpu:  # NumPy asks for huge pages. Faults on small ones would double the time.
            values = torch.from_numpy(np.empty(pixels.shape, np.float32))
        else:
            values = torch.empty(pixels.shape, dtype=torch.float32, device=pixels.device)
        return values.copy_(pixels).mul_(scale).sub_(shift)

    def _cropped(self, pixels: Array, cut: float, x: float, y: float) -> torch.Tensor:
        (height, width), size = pixels.shape[:2], (self.size, self.size)
        left, right = width * cut * x, width * (1 - cut * (1 - x))
        top, bottom = height * cut * y, height * (1 - cut * (1 - y))
        if self.crops_original:
            whole = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            part = np.atleast_3d(
                np.array(whole.resize(size, _BILINEAR, (left, top, right, bottom)))
            )
            return torch.from_numpy(part)
        return _resized(pixels[round(top) : round(bottom), round(left) : round(right)], self.size)


def _resized(pixels: Array, size: int) -> torch.Tensor:
    """On bytes with channels last, torch is several times as fast as Pillow."""
    batch = torch.from_numpy(np.ascontiguousarray(pixels))[None].permute(0, 3, 1, 2)
    return F.interpolate(batch, (size, size), mode="bilinear", antialias=True)[0].permute(1, 2, 0)

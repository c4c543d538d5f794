"""Turn an image file into 8-bit pixels."""

import re
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import SamplingError, warn_about_data

_DEEP = re.compile(r"RGBA?;16[BLN]")


def load_image(
    path: str, mode: str = "RGB", white: float | None = None, enough: int | None = None
) -> Image.Image:
    """Decode as a viewer would: upright, in 8 bits, and on white where it is transparent.

    `white` is the brightest value that an image of more than 8 bits can have. A JPEG is decoded
    at a half, a quarter or an eighth of its size, if that leaves `enough` pixels a side.
    """
    image, is_deep_colour = _decode(path, enough)
    if is_deep_colour:  # Pillow keeps only the high byte of each value.
        low_bytes = _decode(path, enough, low_byte=True)[0]
        pixels = (np.asarray(image, np.uint16) << 8 | np.asarray(low_bytes))[..., :3]
        if (top := white or _usual_white(pixels, path)) != 65535:
            colours = _to_8_bits(pixels, path, top).split()
            image = Image.merge(image.mode, [*colours, *image.split()[3:]])
    if image.mode[0] in "IF":  # Pillow's own conversion clips at 255, and turns these white.
        image = _to_8_bits(np.asarray(image), path, white)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _decode(path: str, enough: int | None, low_byte: bool = False) -> tuple[Image.Image, bool]:
    """The image, and whether its file has 16 bits for each of red, green and blue."""
    try:
        with Image.open(path) as image:
            is_deep = image.mode[:3] == "RGB" and bool(_DEEP.search(str(image.tile[:1])))
            if low_byte:  # Read in the other byte order, the high byte is the low one.
                image.tile = [tile._replace(args=_swapped(tile.args)) for tile in image.tile]
            if enough is not None:
                image.draft(None, (enough, enough))
            ImageOps.exif_transpose(image, in_place=True)
            image.load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise SamplingError(
            f"Cannot use the image {path}: {error}. Replace or remove it."
        ) from error
    return image, is_deep


def _swapped(layout: Any) -> Any:
    if isinstance(layout, tuple):
        return _swapped(layout[0]), *layout[1:]
    return layout[:-1] + ("L" if layout.endswith("B") else "B")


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

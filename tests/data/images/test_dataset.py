import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import lightning_sampling as ls
from lightning_sampling.data.images.decoding import load_image
from lightning_sampling.errors import DataWarning


def test_odd_images_come_out_right(tmp_path):
    def reread(image, name="a.png", **options):
        image.save(tmp_path / name, **options)
        return load_image(str(tmp_path / name))

    assert reread(Image.new("L", (1, 1), 7)).getpixel((0, 0)) == (7, 7, 7)
    assert reread(Image.new("RGBA", (1, 1), (0, 0, 0, 0))).getpixel((0, 0)) == (255, 255, 255)
    assert reread(Image.new("P", (1, 1), 0), transparency=0).getpixel((0, 0)) == (255, 255, 255)
    for name in ("a.png", "a.tif"):
        assert (
            reread(Image.fromarray(np.array([[32896]], np.uint16)), name).getpixel((0, 0))
            == (128,) * 3
        )
    exif = Image.Exif()
    exif[0x0112] = 6
    assert reread(Image.new("RGB", (4, 2)), "a.jpg", exif=exif).size == (2, 4)


def test_a_damaged_or_huge_image_is_named(tmp_path, monkeypatch):
    (tmp_path / "bad.png").write_bytes(b"not a picture")
    with pytest.raises(ls.SamplingError, match=r"bad\.png"):
        load_image(str(tmp_path / "bad.png"))
    Image.new("L", (30, 30)).save(tmp_path / "big.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ls.SamplingError, match="exceeds limit"):
        load_image(str(tmp_path / "big.png"))


@pytest.mark.parametrize("kind", [np.float32, np.int32, np.uint16])
def test_deep_images_on_another_scale_need_their_white(tmp_path, kind):
    Image.fromarray(np.array([[0, 200]], kind)).save(path := str(tmp_path / "a.tif"))
    with pytest.raises(ls.SamplingError, match=r"run from 0 to 200.*Set white"):
        load_image(path)
    assert load_image(path, "L", white=255).getpixel((1, 0)) == 200


def test_twelve_bits_in_sixteen_are_announced(tmp_path):
    Image.fromarray(np.array([[4095]], np.uint16)).save(path := str(tmp_path / "a.png"))
    with pytest.warns(DataWarning, match="only 12 bits"):
        load_image(path)
    data = ls.ImageDataModule(predict_path=path, white=4095, eval_transform=np.asarray)
    assert data.dataset("predict")[0][0].tolist() == [[[255] * 3]]


def test_a_large_photograph_is_decoded_small_only_for_our_transform(tmp_path):
    photo, exif = Image.linear_gradient("L").resize((1600, 1200)), Image.Exif()
    exif[0x0112] = 6
    photo.save(path := str(tmp_path / "a.jpg"), exif=exif)

    def through(transform):
        data = ls.ImageDataModule(predict_path=path, eval_transform=transform)
        return data.dataset("predict")[0][0]

    assert through(np.shape) == (1600, 1200, 3)
    transform = ls.ImageTransform(32)
    assert torch.allclose(through(transform), transform(load_image(path)), atol=0.04)


def deep_png(path, pixel):
    """Pillow cannot write 16 bits a colour."""

    def chunk(text):
        return struct.pack(">I", len(text) - 4) + text + struct.pack(">I", zlib.crc32(text))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, {3: 2, 4: 6}[len(pixel)], 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\0" + np.array(pixel, ">u2").tobytes())
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND"))))
    return str(path)


@pytest.mark.parametrize("alpha", [[], [65535]])
def test_deep_colour_images_follow_white_as_grey_ones_do(tmp_path, alpha):
    path = deep_png(tmp_path / "a.png", [4095, 2056, 17, *alpha])
    assert load_image(path, white=4095).getpixel((0, 0)) == (255, 128, 1)
    with pytest.warns(DataWarning, match="only 12 bits"):
        load_image(path)
    full = deep_png(tmp_path / "b.png", [65535, 32896, 0, *alpha])
    assert load_image(full).getpixel((0, 0)) == (255, 128, 0)

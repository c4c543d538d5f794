import gzip
import hashlib
import re

import numpy as np
import pytest
import torch
from PIL import Image

import lightning_sampling as ls
from lightning_sampling.data.bundled import fashion_mnist
from lightning_sampling.data.images.dataset import load_image
from lightning_sampling.errors import DataWarning


def write_images(folder, counts=(14, 7)):
    """Class folders, a list file and a table for the same images. Cats are dark, dogs light."""
    rows = []
    for shade, (name, count) in enumerate(zip(("cat", "dog"), counts, strict=True)):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(count):
            rows.append((f"{name}/{name} {number:02}.png", name))
            Image.new("L", (8 + number, 9), 40 + 150 * shade + number).save(
                folder / "images" / rows[-1][0]
            )
    for stray in (".DS_Store", "cat/Thumbs.db", "cat/._cat 00.png"):
        (folder / "images" / stray).write_bytes(b"x")
    (folder / "list.txt").write_text(
        "".join(f"images/{path} {name}\r\n" for path, name in rows) + "\n"
    )
    table = "".join(
        f"{path[4:-4].upper()};{name};{row // 2}\n" for row, (path, name) in enumerate(rows[::-1])
    )
    (folder / "table.csv").write_text("File;Diagnosis;patient\n" + table)
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path)


def labels_by_file(data):
    return {
        path.rpartition("/")[2]: data.class_names[data.dataset(split)[row][1]]
        for split in ("train", "val", "test")
        for row, path in enumerate(data.identifiers(split)["file"])
    }


def test_three_layouts_give_the_same_labels(folder):
    by_folder = labels_by_file(ls.ImageDataModule(str(folder / "images")))
    assert len(by_folder) == 21
    assert all(name.startswith(label) for name, label in by_folder.items())
    assert labels_by_file(ls.ImageDataModule(str(folder / "list.txt"))) == by_folder
    table = ls.ImageDataModule(str(folder / "table.csv"), label="diagnosis", group="patient")
    assert labels_by_file(table) == by_folder


def test_split_folders(tmp_path):
    for split in ("train", "test"):
        (write_images(tmp_path / "made" / split) / "images").rename(tmp_path / "made" / f"_{split}")
        (tmp_path / "data").mkdir(exist_ok=True)
        (tmp_path / "made" / f"_{split}").rename(tmp_path / "data" / split)
    (tmp_path / "data" / "annotations").mkdir()
    data = ls.ImageDataModule(str(tmp_path / "data"))
    with pytest.warns(DataWarning, match="not 'annotations'"):
        assert data.class_names == ["cat", "dog"]
    assert [len(data.dataset(split)) for split in ("train", "val", "test")] == [18, 3, 21]


def test_training_and_evaluation_have_their_own_transforms(folder):
    transforms = {
        "transform": ls.ImageTransform(6, augment=True),
        "eval_transform": ls.ImageTransform(5),
    }
    data = ls.ImageDataModule(str(folder / "images"), batch_size=3, **transforms)
    assert next(iter(data.train_dataloader()))[0].shape == (3, 3, 6, 6)
    assert next(iter(data.val_dataloader()))[0].shape == (3, 3, 5, 5)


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


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("list.txt", "a.png cat\nb.png dog", "2 listed image(s) are not in"),
        ("list.txt", "images/cat/cat 01.png", "1 line(s) of"),
        ("list.txt", "./images/cat/cat 01.png dog", "listed twice"),
        ("table.csv", "ghost;cat;1", "'ghost'"),
        ("table.csv", "cat 01;;1", "1 row(s) have no label"),
        ("images/loose.png", "", "in no class folder"),
    ],
)
def test_missing_images_and_labels_are_reported_at_setup(folder, name, line, message):
    with (folder / name).open("a") as file:
        file.write(line + "\n")
    options = {"label": "diagnosis"} if name == "table.csv" else {}
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        ls.ImageDataModule(str(folder / name.partition("/")[0]), batch_size=2, **options).setup(
            "fit"
        )


def test_an_image_without_a_row_is_announced(folder):
    Image.new("L", (1, 1)).save(folder / "extra.png")
    with pytest.warns(DataWarning, match="1 image.*'extra.png'"):
        ls.ImageDataModule(str(folder / "table.csv"), label="diagnosis", batch_size=2).setup("fit")


def test_digits_are_split_first_and_thinned_afterwards():
    even, tailed, binary = (
        ls.DigitsDataModule(**o)
        for o in ({"imbalance": 1}, {"imbalance": 20}, {"imbalance": 50, "positive": 8})
    )
    counts = ls.find_labels(tailed.dataset("train")).counts
    assert counts[0] / counts[-1] == pytest.approx(20, rel=0.1)
    assert np.divide(*ls.find_labels(binary.dataset("train")).counts) == pytest.approx(50, rel=0.1)
    for split in ("val", "test"):
        assert all(map(torch.equal, even.dataset(split)[:], tailed.dataset(split)[:]))
    assert sum(len(set(tailed.rows(s))) for s in ("train", "val", "test")) == len(
        tailed.dataset("train").dataset
    )


def test_fashion_mnist_downloads_and_checks(tmp_path, monkeypatch):
    mirror, sums = tmp_path / "mirror", {}
    mirror.mkdir()
    for name in fashion_mnist.SHA256:
        contents = bytes(16 + 784 * 60) if "images" in name else bytes(8) + bytes(range(10)) * 6
        (mirror / name).write_bytes(gzip.compress(contents))
        sums[name] = hashlib.sha256(contents).hexdigest()
    data = ls.FashionMNISTDataModule(str(tmp_path / "root"), imbalance=5, url=mirror.as_uri())
    with pytest.raises(ls.SamplingError, match="fails the checksum"):
        data.prepare_data()
    assert list((tmp_path / "root").iterdir()) == []
    monkeypatch.setattr(fashion_mnist, "SHA256", sums)
    assert ls.find_labels(data.dataset("train")).counts[[0, -1]].tolist() == [5, 1]
    assert (len(data.dataset("test")), data.class_names[1]) == (60, "Trouser")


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


def test_a_class_folder_may_differ_in_case_between_splits(tmp_path):
    train, test = (write_images(tmp_path / split) / "images" for split in ("train", "test"))
    (test / "cat").rename(test / "Cat")
    assert ls.ImageDataModule(str(train), test_path=str(test)).class_names == ["cat", "dog"]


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

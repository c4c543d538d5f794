import re
import shutil

import numpy as np
import pytest
from PIL import Image

import lightning_sampling as ls
from lightning_sampling.errors import DataWarning
from tests.data.images.helpers import write_images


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


def test_a_class_folder_may_differ_in_case_between_splits(tmp_path):
    train, test = (write_images(tmp_path / split) / "images" for split in ("train", "test"))
    (test / "cat").rename(test / "Cat")
    assert ls.ImageDataModule(str(train), test_path=str(test)).class_names == ["cat", "dog"]


def test_identical_files_stay_on_one_side(tmp_path):
    images = write_images(tmp_path, (30, 20)) / "images"
    for path in list(images.glob("*/[cd]*.png")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    data = ls.ImageDataModule(str(images))
    names = [{path[-10:] for path in data.identifiers(split)["file"]} for split in data.whole.rows]
    assert sum(map(len, names)) == 50
    assert all(names)


def test_all_unreadable_images_are_named_at_once_and_the_rest_are_predicted(folder):
    Image.effect_noise((99, 99), 50).save(cut := folder / "images/dog/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-900])
    for name in ("cat/empty.png", "dog/IMG_1.HEIC"):
        (folder / "images" / name).touch()
    (folder / "images/cat/a link.png").symlink_to("nowhere")
    Image.fromarray(np.array([[9]], np.uint16)).save(folder / "images/cat/dark.png")
    path, named = (
        str(folder / "images"),
        r"5 image.*a link.*dark.*empty\.png.*IMG_1\.HEIC.*cut\.jpg",
    )
    data = ls.ImageDataModule(path, predict_path=path, batch_size=2)
    with pytest.raises(ls.SamplingError, match=named):
        data.setup("fit")
    with pytest.warns(DataWarning, match=named):
        assert len(data.dataset("predict")) == 21


def test_only_the_option_mirrors():
    image = Image.linear_gradient("L").rotate(90)
    for mirror in (False, True):
        transform = ls.ImageTransform(4, augment=True, mirror=mirror)
        rising = {bool(transform(image).diff().mean() > 0) for _ in range(40)}
        assert len(rising) == 1 + mirror

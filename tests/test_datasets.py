import re
from collections import namedtuple
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.fabric.utilities import move_data_to_device
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset, default_collate

import lightning_sampling as ls
from lightning_sampling.app.config import build_dataset
from lightning_sampling.data.batched import batch_reader
from lightning_sampling.labels.finding import find_groups, find_multilabels


class Unreadable(Dataset):
    def __init__(self, size=3, **attributes):
        self.size = size
        vars(self).update(attributes)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        pytest.fail("a sample was loaded")


def decoded(data):
    labels = ls.find_labels(data)
    return [labels.classes[code] for code in labels.codes]


@pytest.mark.parametrize(
    "data",
    [
        [7, -2, 7],
        np.array([7.0, -2.0, 7.0]),
        torch.tensor([[7], [-2], [7]]),
        pd.Series([7, -2, 7], index=[5, 1, 0]),
        Unreadable(targets=[7, -2, 7]),
        Unreadable(label=np.array([7, -2, 7], object)),
        TensorDataset(torch.zeros(3), torch.tensor([7, -2, 7])),
        Subset(Unreadable(labels=[-2, None, 7]), [2, 0, 2]),
        Subset(
            ConcatDataset(
                [Unreadable(1, labels=[-2]), ls.RepeatDataset(Unreadable(1, labels=[7]), 2)]
            ),
            [1, 0, 2],
        ),
        ls.TransformedDataset(Unreadable(labels=[7, -2, 7]), abs),
    ],
)
def test_labels_are_found_without_loading(data):
    assert decoded(data) == [7, -2, 7]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (["a", None], "row 1 is missing"),
        (["a", float("nan")], "row 1 is missing"),
        ([1.0, float("nan")], "row 1 is missing"),
        (pd.Series(["a", pd.NA], dtype="string"), "row 1 is missing"),
        ([1, "a"], "mix types"),
        ([0.5, 1.0], "not a class"),
        ([[1], [1, 2]], "RepeatFactorSampler"),
        (Unreadable(labels=[1, 2]), "3 samples but 2"),
        (Unreadable(), "labels=..."),
        (
            ConcatDataset([Unreadable(1, labels=[0], classes=[name]) for name in "ab"]),
            "'a' in one dataset and 'b'",
        ),
    ],
)
def test_bad_labels(data, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        ls.find_labels(data)


def test_hugging_face_labels_are_read_without_decoding_images():
    features = datasets.Features(
        {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    )
    columns = {"image": [{"bytes": b"not an image", "path": None}] * 3, "label": [0, 1, 1]}
    data = datasets.Dataset.from_dict(columns, features).select([2, 0]).with_transform(pytest.fail)
    assert decoded(data) == [1, 0]
    assert ls.find_labels(data).names == ["cat", "dog"]


def test_a_hugging_face_dataset_is_split_and_sampled():
    data = datasets.Dataset.from_dict({"x": np.arange(50.0), "kind": ["a"] * 40 + ["b"] * 10})
    module = ls.SplitDataModule(data, labels="kind", sampler=ls.RatioSampler, batch_size=4)
    assert all(sorted(batch["kind"]) == ["a", "a", "b", "b"] for batch in module.train_dataloader())


def toy(size=6, start=0, scale=1):
    rows = np.arange(start, start + size)
    return ls.ArrayDataset(
        rows * float(scale), rows % 3 // 2, classes=["common", "rare"], groups=rows % 2
    )


def test_everything_passes_through_nested_wrappers():
    inner = ls.ConcatDataset([ls.RepeatDataset(toy(), 2), Subset(toy(9, start=10), [8, 1, 3])])
    data = ls.CBGSDataset(ls.RepeatFactorDataset(inner, threshold=0.9))
    rows = np.random.default_rng(0).integers(len(data), size=20)
    values, labels = default_collate([data[row] for row in rows])
    assert all(map(torch.equal, batch_reader(data)(rows), (values, labels)))
    assert ls.find_labels(data).codes[rows].tolist() == labels.tolist()
    assert ls.find_labels(data).names == ["common", "rare"]
    assert ls.find_labels(data).counts.tolist() == [15, 15]
    assert find_groups(data).codes[rows].tolist() == (values % 2).tolist()


def test_multilabels_pass_through_wrappers():
    data = Subset(
        ls.ConcatDataset([Unreadable(2, labels=[["b"], []]), Unreadable(1, labels=[["a", "b"]])]),
        [2, 1, 0, 2],
    )
    found = find_multilabels(data)
    assert (found.rows.tolist(), found.tags.codes.tolist()) == ([0, 0, 2, 3, 3], [0, 1, 1, 0, 1])


@pytest.mark.parametrize("base", [TensorDataset, ls.ArrayDataset])
def test_a_subclass_keeps_its_transform(base):
    class Negated(base):
        def __getitem__(self, index):
            return (-super().__getitem__(index)[0],)

    assert batch_reader(base(torch.ones(4))) is not None
    assert next(iter(ls.SamplingLoader(Negated(torch.ones(4)), batch_size=2)))[0].tolist() == [
        -1,
        -1,
    ]


def test_memmaps_are_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(12.0).reshape(6, 2))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    data = ls.ArrayDataset(mapped, np.arange(6))
    assert np.shares_memory(data.arrays[0], mapped)
    assert data.read_batch(np.array([5, 0]))[0].tolist() == [[10, 11], [0, 1]]


def annotated(path, start=0, scale=1, tags=()):
    return toy(int(Path(path).read_text()), start, scale * max(len(tags), 1))


def test_one_dataset_a_file(tmp_path):
    for name, size in (("a", 2), ("b", 3)):
        (tmp_path / f"{name}.ann").write_text(str(size))
    (tmp_path / "list.txt").write_bytes("\ufeffa.ann\r\n\r\n b.ann \r\n".encode())
    paths = [str(tmp_path / "a.ann"), str(tmp_path / "b.ann")]
    for files in (
        {"files": paths},
        {"files": str(tmp_path / "*.ann")},
        {"list_file": str(tmp_path / "list.txt")},
    ):
        data = ls.per_file(annotated, **files, start=[0, 10], scale=2)
        assert (data.names, [x.item() for x, _ in data]) == (paths, [0, 2, 20, 22, 24])
    with pytest.raises(ls.SamplingError, match="3 values for 2 files"):
        ls.per_file(annotated, paths, start=[1, 2, 3])


def test_shared_arguments_reach_the_leaves(tmp_path):
    (tmp_path / "a.ann").write_text("2")
    leaf = {"_target_": "tests.test_datasets.toy", "size": 1, "start": 1}
    files = {
        "_target_": "lightning_sampling.per_file",
        "files": str(tmp_path / "*.ann"),
        "shared": {"tags": [1, 2]},
    }
    files["build"] = {"_target_": "tests.test_datasets.annotated", "_partial_": True}
    repeated = {"_target_": "lightning_sampling.RepeatDataset", "times": 2, "dataset": leaf}
    config = {
        "_target_": "lightning_sampling.ConcatDataset",
        "datasets": [repeated, leaf | {"scale": 7}, files],
    }
    assert [x.item() for x, _ in build_dataset(config, shared={"scale": 5})] == [5, 5, 7, 0, 10]


def test_collate_goes_by_key_and_keeps_metadata_apart():
    first = {"x": np.ones(2), "n": 1, "name": "a", "path": Path("a"), "none": None, "ids": [1, 2]}
    second = dict(reversed({**first, "n": 2.5, "name": "b", "ids": []}.items()))
    batch = ls.Collate()([first, second, first])
    assert batch["x"].shape == (3, 2)
    assert batch["n"].tolist() == [1, 2.5, 1]
    assert (batch["name"], batch["none"], batch["ids"]) == (
        ["a", "b", "a"],
        [None] * 3,
        [[1, 2], [], [1, 2]],
    )
    assert batch["path"] == [Path("a")] * 3


def test_collate_agrees_with_torch():
    Pair = namedtuple("Pair", "views label")
    samples = [Pair([torch.rand(2), torch.rand(3)], label) for label in (True, False)]
    torch.testing.assert_close(ls.Collate()(samples), default_collate(samples))


def test_declared_fields():
    samples = [
        {
            "image": torch.ones(3, 2, side),
            "target": {"boxes": np.ones((1, 4))},
            "mask": torch.ones(2),
        }
        for side in (1, 2)
    ]
    collate = ls.Collate(
        ragged=["target.boxes"], pad={"image": -1}, cpu_only=["mask"], channels_last=["image"]
    )
    batch = collate(samples)
    assert batch["image"][0, 0].tolist() == [[1, -1], [1, -1]]
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)
    assert batch["image_size"].tolist() == [[3, 2, 1], [3, 2, 2]]
    assert isinstance(batch["target"]["boxes"], list)
    moved = move_data_to_device(type(batch)(dict(batch)), torch.device("meta"))
    assert [moved["image"].is_meta, moved["target"]["boxes"][0].is_meta, moved["mask"].is_meta] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("collate", "samples", "message"),
    [
        (
            ls.Collate(),
            [{"boxes": torch.ones(1)}, {"boxes": torch.ones(2)}],
            "ragged=['boxes']) for a list or Collate(pad={'boxes': 0})",
        ),
        (ls.Collate(), [{"a": 1}, {"a": None}], "ragged=['a']"),
        (ls.Collate(), [{"a": 1}, {"b": 1}], "Only some samples have 'a', 'b'"),
        (ls.Collate(ragged=["box"]), [{"boxes": 1}], "the samples' fields are 'boxes'"),
    ],
)
def test_collate_errors(collate, samples, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        collate(samples)


def test_an_object_field_is_a_list():
    images = [Image.new("L", (1, 1)), Image.new("L", (2, 2))]
    assert ls.Collate()([(image, 0) for image in images])[0] == images


def test_a_wrapper_with_labels_of_its_own_is_believed():
    inner = ls.ArrayDataset(np.arange(4), classes=list("abcd"))

    class Relabelled(Subset):
        targets = (7, 7, 8, 8)

    class Showing(Subset):
        targets = inner.targets.copy()

    class Faithful(Subset):
        targets = (3, 2)

    assert ls.find_labels(Relabelled(inner, [3, 2, 1, 0])).classes == [7, 8]
    assert ls.find_labels(Faithful(inner, [3, 2])).class_names == ["c", "d"]
    assert ls.find_labels(Showing(inner, [3, 2, 1, 0])).codes.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("sample", [{"x": 1, "y": 0}, (torch.zeros(3), 0)])
def test_a_list_of_samples_is_not_taken_for_labels(sample):
    with pytest.raises(ls.SamplingError, match="If this is a list of samples"):
        ls.find_labels([sample] * 4)


def test_a_number_never_means_a_position_among_classes_named_by_numbers():
    data = ls.ArrayDataset(np.array([0, 0, 1]), classes=["1", "2"])
    with pytest.raises(ls.SamplingError, match="names 0, which is not among '1', '2'"):
        ls.RatioSampler(data, {0: 3, 1: 1}, batch_size=4)


def test_a_frame_of_mixed_types_becomes_numbers():
    frame = np.array([[0.5, True], [1.5, False]], object)
    assert ls.ArrayDataset(frame, [0, 1])[0][0].tolist() == [0.5, 1]
    with pytest.raises(ls.SamplingError, match="Only the last array may hold text"):
        ls.ArrayDataset(["a", "b"], [0, 1])


def test_times_as_text_must_be_iso():
    def latest(times):
        data = ls.ArrayDataset(np.arange(4) % 2)
        return ls.SplitDataModule(data, times=times, val_size=0, test_size=0.25).rows("test")

    assert latest(["2024-01-02", "2024-01-03 10:00", "2024-01-03T09:00", "2023-12-31"]) == [1]
    assert latest(["20150101", "20240131", "20190601", "20200229"]) == [1]
    with pytest.raises(ls.SamplingError, match="no ISO date"):
        latest(["31/01/2023", "01/02/2024", "05/01/2023", "06/01/2023"])

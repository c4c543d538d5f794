import re

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

import lightning_sampling as ls
from lightning_sampling.labels.finding import find_multilabels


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
        (Unreadable(), "pass labels=[dataset[i][1] for"),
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


def test_multilabels_pass_through_wrappers():
    data = Subset(
        ls.ConcatDataset([Unreadable(2, labels=[["b"], []]), Unreadable(1, labels=[["a", "b"]])]),
        [2, 1, 0, 2],
    )
    found = find_multilabels(data)
    assert (found.rows.tolist(), found.tags.codes.tolist()) == ([0, 0, 2, 3, 3], [0, 1, 1, 0, 1])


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


@pytest.mark.parametrize(
    ("sample", "fix"),
    [({"x": 1, "y": 0}, "labels='y'"), ((torch.zeros(3), 0), "If this is a list of samples")],
)
def test_a_list_of_samples_is_not_taken_for_labels(sample, fix):
    with pytest.raises(ls.SamplingError, match=fix):
        ls.find_labels([sample] * 4)


def test_a_number_never_means_a_position_among_classes_named_by_numbers():
    data = ls.ArrayDataset(np.array([0, 0, 1]), classes=["1", "2"])
    with pytest.raises(ls.SamplingError, match="names 0, which is not among '1', '2'"):
        ls.RatioSampler(data, {0: 3, 1: 1}, batch_size=4)


@pytest.mark.parametrize(
    "transform",
    [
        lambda digit: int(digit == 8),
        lambda digit: torch.tensor([digit == 8], dtype=torch.float32),
        lambda digit: torch.eye(2)[int(digit == 8)],
    ],
)
def test_a_target_transform_decides_the_classes(transform):
    digits = np.arange(60) % 10
    data = Subset(Unreadable(60, targets=digits, target_transform=transform), range(50))
    for make in (ls.ClassBalancedSampler, ls.CBGSSampler):
        assert {sum(digits[batch] == 8) for batch in make(data, batch_size=10)} == {5}


def test_a_transform_that_keeps_the_classes_keeps_their_names():
    data = Unreadable(2, targets=[1, 0], classes=["cat", "dog"], target_transform=torch.tensor)
    assert ls.find_labels(data).names == ["cat", "dog"]


def test_hugging_face_columns_serve_as_labels_groups_and_weights():
    columns = {"y": [0] * 6 + [1] * 2, "site": list("aabbaabb"), "w": [0.0] * 7 + [2.0]}
    data = datasets.Dataset.from_dict(columns | {"tags": [[0]] * 7 + [[0, 1]]})
    loader = ls.SamplingLoader(data, ls.RatioSampler, labels=data["y"], batch_size=4)
    assert [int(batch["y"].sum()) for batch in loader] == [2, 2]
    assert list(ls.WeightedSampler(data["w"], batch_size=8)) == [[7] * 8]
    for sampler in (
        ls.GroupSampler(data["site"], batch_size=2),
        ls.RepeatFactorSampler(data["tags"], 0.5, groups=data["site"], batch_size=2),
    ):
        assert {len({columns["site"][row] for row in batch}) for batch in sampler} == {1}


@pytest.mark.parametrize(
    ("transform", "counts"),
    [
        (lambda y: (torch.arange(3) < y).float(), [4, 3, 2, 1]),
        (lambda y: (y, y // 2), [4, 3, 2, 1]),
        (lambda y: torch.eye(4)[y, 1:], [4, 3, 2, 1]),
        (lambda y: 0.1 + 0.8 * (y > 0), [4, 6]),
        (lambda y: (y > 0).long(), [4, 6]),
    ],
)
def test_labels_are_one_class_only_if_their_transforms_are_equal(transform, counts):
    data = Unreadable(
        10,
        targets=torch.arange(4).repeat_interleave(torch.tensor([4, 3, 2, 1])),
        target_transform=transform,
    )
    assert ls.find_labels(data).counts.tolist() == counts


def test_a_transform_that_fails_on_a_stored_label_asks_for_the_labels():
    with pytest.raises(ls.SamplingError, match=r"target_transform fails.*labels="):
        ls.find_labels(
            Unreadable(2, targets=["a.png", "b.png"], target_transform=lambda mask: mask.size)
        )

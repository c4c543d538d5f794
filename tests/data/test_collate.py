import re
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.fabric.utilities import move_data_to_device
from PIL import Image
from torch.utils.data import default_collate

import lightning_sampling as ls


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

from functools import partial

import datasets
import numpy as np
import pytest

import lightning_sampling as ls
from tests.helpers import (
    numbered,
)


def test_a_hugging_face_dataset_is_split_and_sampled():
    data = datasets.Dataset.from_dict({"x": np.arange(50.0), "kind": ["a"] * 40 + ["b"] * 10})
    module = ls.SplitDataModule(data, labels="kind", sampler=ls.RatioSampler, batch_size=4)
    assert all(sorted(batch["kind"]) == ["a", "a", "b", "b"] for batch in module.train_dataloader())


def test_times_as_text_must_be_iso():
    def latest(times):
        data = ls.ArrayDataset(np.arange(4) % 2)
        return ls.SplitDataModule(data, times=times, val_size=0, test_size=0.25).rows("test")

    assert latest(["2024-01-02", "2024-01-03 10:00", "2024-01-03T09:00", "2023-12-31"]) == [1]
    assert latest(["20150101", "20240131", "20190601", "20200229"]) == [1]
    with pytest.raises(ls.SamplingError, match="no ISO date"):
        latest(["31/01/2023", "01/02/2024", "05/01/2023", "06/01/2023"])


def test_copies_cannot_straddle_a_split():
    with pytest.raises(ls.SamplingError, match="repeats samples"):
        ls.SplitDataModule(ls.RepeatDataset(numbered(), 2), batch_size=2).setup("fit")


WEIGHTS, GROUPS = np.arange(60) % 4 == 0, np.arange(60) % 2


@pytest.mark.parametrize(
    "sampler",
    [
        partial(ls.WeightedSampler, WEIGHTS),
        partial(ls.WeightedSampler, weights=WEIGHTS.tolist(), groups=GROUPS),
        lambda data, **options: ls.WeightedSampler(WEIGHTS, **options),
    ],
)
def test_columns_of_the_whole_dataset_follow_the_split(sampler):
    data = ls.SplitDataModule(numbered(), sampler=sampler, batch_size=6, transform=abs)
    drawn = {row for rows, _ in data.train_dataloader() for row in rows.tolist()}
    assert drawn == {row for row in data.rows("train") if WEIGHTS[row]}


def test_copies_in_an_array_stay_on_one_side():
    images = np.pad(np.random.default_rng(0).random((50, 4, 4)), ((0, 0), (2, 2), (2, 2)))
    originals = np.arange(200) % 50
    data = ls.SplitDataModule(ls.ArrayDataset(images[originals], originals % 2))
    assert sum(len(set(originals[rows])) for rows in data.whole.rows.values()) == 50

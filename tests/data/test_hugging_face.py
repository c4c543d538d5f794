import pickle

import datasets
import numpy as np
import pytest
import torch
from torch.utils.data import Subset

import lightning_sampling as ls
from lightning_sampling.data.batched import batch_reader

ROWS = np.arange(40)
COLUMNS = {
    "label": ROWS % 2,
    "small": ROWS.astype(np.int8),
    "score": (ROWS / 7).astype(np.float32),
    "flag": ROWS % 3 == 0,
    "text": [f"rësumé {row}" for row in ROWS],
    "tokens": [[row, row + 1] for row in range(40)],
    "pixels": ROWS[:, None, None] * np.ones((2, 3), np.float32),
    "nested": [{"a": row} for row in range(40)],
    "note": [None if row % 2 else "x" for row in ROWS],
}
INDICES = np.array([17, 3, 3, 19, 0, 8])


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        for key in ours:
            assert_same(ours[key], theirs[key])
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        assert repr(ours) == repr(theirs)


def check(dataset, read=None):
    read = read or batch_reader(dataset)
    assert_same(read(INDICES), ls.Collate()(dataset.__getitems__(INDICES.tolist())))


@pytest.fixture
def stored(tmp_path):
    datasets.Dataset.from_dict(COLUMNS).save_to_disk(tmp_path, num_shards=3)
    return datasets.load_from_disk(tmp_path)


@pytest.mark.parametrize("form", [None, "torch", "numpy"])
def test_a_batch_is_what_collating_its_samples_gives(stored, form):
    check(dataset := stored.with_format(form))
    check(dataset.shuffle(seed=0).select(range(5, 30)))
    check(dataset.select(range(9, 33)))
    check(Subset(dataset, range(39, 9, -1)))
    check(Subset(dataset, range(-1, -30, -1)))
    check(stored.with_format(form, ["tokens", "label"]))
    check(stored.with_format(form, ["tokens"], output_all_columns=True))


def test_it_follows_a_new_format_or_transform_and_pickles_no_rows(stored):
    check(stored, read := batch_reader(stored))
    assert "résumé".encode() not in pickle.dumps(read).replace(b"\xc3\xab", b"\xc3\xa9")
    stored.set_format("torch", dtype=torch.float16, columns=["score"])
    check(stored, read)
    stored.set_transform(lambda batch: {"double": [2 * x for x in batch["label"]]})
    check(stored, read)


def test_hashes_do_not_wrap_around():
    check(datasets.Dataset.from_dict({"hash": np.arange(20, dtype=np.uint64) * 2**59}))


def test_lists_of_differing_lengths():
    dataset = datasets.Dataset.from_dict({"tokens": [[1] * (row % 3) for row in range(20)]})
    check(dataset)
    with pytest.raises(ls.SamplingError, match="cannot be stacked"):
        batch_reader(dataset.with_format("torch"))(INDICES)


def test_sources_with_text_are_joined_row_by_row(stored):
    joined = ls.ConcatDataset([stored.select_columns(["text", "small"])] * 2)
    batch = next(iter(ls.SamplingLoader(joined, batch_size=8)))
    assert batch["text"] == [f"rësumé {row}" for row in batch["small"]]


def test_a_transform_that_is_set_later_is_seeded(stored):
    loader = ls.EvaluationLoader(Subset(stored, range(8)), batch_size=8)
    stored.set_transform(lambda batch: {"noise": torch.rand(len(batch["label"]))})
    assert torch.equal(next(iter(loader))["noise"], next(iter(loader))["noise"])

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, default_collate

import lightning_sampling as ls
from lightning_sampling.data.batched import batch_reader
from lightning_sampling.labels.finding import find_groups
from tests.data.helpers import annotated, toy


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

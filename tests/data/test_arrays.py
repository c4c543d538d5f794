import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

import lightning_sampling as ls
from lightning_sampling.data.batched import batch_reader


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


def test_a_frame_of_mixed_types_becomes_numbers():
    frame = np.array([[0.5, True], [1.5, False]], object)
    assert ls.ArrayDataset(frame, [0, 1])[0][0].tolist() == [0.5, 1]
    with pytest.raises(ls.SamplingError, match="Only the last array may hold text"):
        ls.ArrayDataset(["a", "b"], [0, 1])


@pytest.mark.parametrize("size", [2, 300])
def test_a_permuted_tensor_gives_contiguous_batches(size):
    images = torch.rand(4, size, size, 3).permute(0, 3, 1, 2)
    [batch] = batch_reader(Subset(TensorDataset(images), [-1, 0]))(np.array([0, 1]))
    assert batch.is_contiguous()
    assert torch.equal(batch, images[[3, 0]])

"""The way to a GPU. These run on the CPU too, where its copies are plain ones."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

import lightning_sampling as ls
from lightning_sampling.loading import devices
from lightning_sampling.loading.devices import DeviceFeed
from tests.helpers import Recorder, check_every_resume, data_module, fit

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
INPUTS = torch.randn(9000, 3, generator=torch.Generator().manual_seed(0))
BATCHES = [np.random.default_rng(step).integers(50, size=3 + step % 4) for step in range(30)]


@pytest.fixture(params=[0, 1e9], ids=["streamed", "moved"])
def room(request, monkeypatch):
    monkeypatch.setattr(devices, "_room_on", lambda device: request.param)
    return request.param


def check_pass(feed, dataset, ahead=None):
    asked = []
    batches = feed((asked.append(rows) or rows for rows in BATCHES), ahead, draws=9000)
    for step, (batch, rows) in enumerate(zip(batches, BATCHES, strict=True), 1):
        assert ahead is None or len(asked) <= step + ahead
        expected = map(torch.stack, zip(*(dataset[row] for row in rows), strict=True))
        for part, values in zip(batch, expected, strict=True):
            assert (part.device, part.dtype) == (DEVICE, values.dtype)
            assert torch.equal(part.cpu(), values.cpu())
            part.zero_()  # A model may do so.


@pytest.mark.parametrize("ahead", [None, 0, 1, 8])
@pytest.mark.parametrize(
    "make",
    [
        lambda: ls.ArrayDataset(INPUTS.numpy(), np.arange(9000) % 2 == 0),
        lambda: ls.ArrayDataset(INPUTS.bfloat16().to(DEVICE), np.arange(9000)),
        lambda: Subset(Subset(TensorDataset(INPUTS[1:]), range(-99, 0)), range(60, 0, -1)),
    ],
)
def test_the_batches_are_the_datasets(make, room, ahead):
    feed = DeviceFeed.of(dataset := make(), DEVICE)
    check_pass(feed, dataset, ahead)
    check_pass(feed, dataset, ahead)


@pytest.mark.parametrize("sampler", ["priority", "validated", "hard", "progressive"])
def test_a_fit_has_the_same_batches_and_resumes(sampler, room, tmp_path):
    data = partial(data_module, sampler, device_feed=True)
    assert fit(data(), accelerator=DEVICE.type, devices=1) == fit(data_module(sampler))
    check_every_resume(tmp_path, data, hooks=["validation_end"], val_check_interval=4)


@pytest.mark.parametrize("has_hook", [False, True])
def test_it_stands_back_for_a_hook_before_the_transfer(has_hook, monkeypatch):
    class Hooked(Recorder):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return [torch.from_numpy(part.numpy()) for part in batch]

    fed, make = [], DeviceFeed.of
    monkeypatch.setattr(DeviceFeed, "of", lambda *given: fed.append(given) or make(*given))
    model = Hooked() if has_hook else Recorder()
    fit(data_module(device_feed=True), model, accelerator=DEVICE.type, devices=1)
    assert bool(fed) != has_hook


def test_a_change_in_place_between_epochs_is_seen(room):
    dataset = ls.ArrayDataset(INPUTS.numpy().copy(), np.arange(9000) % 2)
    check_pass(feed := DeviceFeed.of(dataset, DEVICE), dataset)
    assert bool(feed._moved) == bool(room)
    moved = feed._moved
    check_pass(feed, dataset)
    assert feed._moved is moved
    for array in dataset.arrays:
        array[[4, 7]] = array[[7, 4]]
        check_pass(feed, dataset)


@pytest.mark.parametrize(
    "dataset",
    [
        TensorDataset(torch.ones(4, requires_grad=True)),
        ls.ArrayDataset(np.ones((2, 4)).T),
        ls.TransformedDataset(TensorDataset(INPUTS), abs),
    ],
)
def test_other_datasets_take_the_usual_way(dataset):
    assert DeviceFeed.of(dataset, DEVICE) is None


def test_tensors_that_numpy_cannot_hold():
    labels = (torch.arange(9000) % 9 == 0).long().to(DEVICE)
    dataset = ls.ArrayDataset(INPUTS.bfloat16().to(DEVICE), labels)
    options = {"num_workers": 2} if DEVICE.type == "cuda" else {}
    data = ls.SplitDataModule(dataset, sampler="ratio", batch_size=8, **options)
    inputs, labels = next(iter(data.train_dataloader()))
    assert (inputs.dtype, inputs.device, int(labels.sum())) == (torch.bfloat16, DEVICE, 4)

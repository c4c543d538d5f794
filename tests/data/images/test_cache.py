import copy
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import lightning_sampling as ls
from lightning_sampling.data.images import dataset as images
from lightning_sampling.datamodules import images as module
from lightning_sampling.loading import workers

BYTES = 16 * 16 * 3


@pytest.fixture
def make(tmp_path):
    random = np.random.default_rng(0)
    for number in range(30):
        (folder := tmp_path / ("rare" if number < 5 else "common")).mkdir(exist_ok=True)
        pixels = random.integers(256, size=(20 + number, 33, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")

    def make(**options):
        usual = {"val_size": 0, "test_size": 0, "batch_size": 6, "sampler": "balanced"}
        usual["transform"] = ls.ImageTransform(14, augment=True, mirror=True)
        usual["eval_transform"] = ls.ImageTransform(14)
        return ls.ImageDataModule(str(tmp_path), **usual | options)

    return make


@pytest.fixture
def decoded(monkeypatch):
    counts, load = Counter(), images.load_image
    monkeypatch.setattr(images, "load_image", lambda p, *rest: counts.update([p]) or load(p, *rest))
    return counts


def epochs(loader, count=3):
    return [part for _ in range(count) for batch in loader for part in batch]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cache_gb": 7 * BYTES / 1e9},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"pin_memory": True},
        {"device_feed": True, "num_workers": 1, "multiprocessing_context": "fork"},
        {"collate_fn": torch.utils.data.default_collate},
    ],
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_batch_is_the_same_from_the_cache_and_sample_by_sample(make, options, mode):
    plain = epochs(make(cache_gb=0, mode=mode).train_dataloader())
    found = epochs(make(mode=mode, **options).train_dataloader())
    torch.testing.assert_close(found, plain, rtol=0, atol=0, check_stride=mode == "RGB")
    assert plain[0].shape == (6, len(mode), 14, 14)


def test_a_dataset_gives_what_its_transform_does(make):
    dataset = make().dataset("train").dataset
    torch.manual_seed(0)
    image = dataset[3][0]
    torch.manual_seed(0)
    assert torch.equal(image, dataset.transform(Image.open(dataset.paths[3])))


@pytest.mark.parametrize("sampler", ["balanced", {"name": "progressive", "epochs": 2}])
def test_a_small_budget_goes_to_the_most_repeated(make, decoded, sampler):
    epochs(make(cache_gb=5.5 * BYTES / 1e9, sampler=sampler).train_dataloader(), 4)
    assert [count for path, count in decoded.items() if "rare" in path[-12:]] == [1] * 5
    assert min(count for path, count in decoded.items() if "common" in path[-14:]) > 1


@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_workers_fill_one_cache(make, decoded, start):
    data = make(num_workers=2, multiprocessing_context=start, sampler="shuffle")
    epochs(data.train_dataloader(), 1)
    for image, _ in data.dataset("train"):
        assert image.shape == (3, 14, 14)
    assert not decoded
    assert torch.is_tensor(copy.deepcopy(data.dataset("train"))[0][0])
    data.teardown()
    assert data.dataset("train").dataset.cache is None


def test_workers_are_chosen_only_for_our_transform_and_many_images(make, monkeypatch):
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(workers, "_SHARED_BYTES_A_RANK", 0)
    assert make().train_dataloader().num_workers == 0
    monkeypatch.setattr(module, "_FEWEST_FOR_WORKERS", 10)
    loader = make(sampler="priority").train_dataloader()
    assert (loader.num_workers, loader.sampler.update_every) == (8, 8)
    assert make(num_workers=0).train_dataloader().num_workers == 0
    assert make(transform=np.asarray).train_dataloader().num_workers == 0


def test_a_transform_may_change_between_epochs(make):
    data = make()
    loader, dataset = data.train_dataloader(), data.dataset("train").dataset
    epochs(loader)
    dataset.transform.size = 28
    assert epochs(loader)[0].shape == (6, 3, 28, 28)
    data.train_dataloader()
    assert dataset.cache.shape == (32, 32, 3)
    dataset.transform = lambda image: torch.tensor(image.height)
    assert epochs(loader)[0].shape == (6,)


def test_validation_has_its_cache_before_the_sanity_check(make):
    (data := make(val_size=0.2)).setup("fit")
    assert data.dataset("val").dataset.cache.nbytes == 6 * 14 * 14 * 3


def test_predicting_reads_no_training_folder(make, tmp_path):
    data = ls.ImageDataModule("gone", predict_path=str(tmp_path), batch_size=10)
    assert len(data.predict_dataloader()) == 3

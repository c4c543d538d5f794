"""Whole epochs of batches, from images, memmaps and Hugging Face datasets."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader, Dataset

import lightning_sampling as ls
from benchmarks.timing import (
    COLUMNS,
    balancing,
    best_of,
    drain,
    heading,
    long_tailed,
    seconds,
    versus,
)


def write_photos(folder, count):
    """Long-tailed class folders of 500 x 375 JPEGs, cut at random from two photographs."""
    photos, random = [*map(Image.fromarray, load_sample_images().images)], np.random.default_rng(3)
    for number, label in enumerate(long_tailed(count, 20, imbalance=50).tolist()):
        left, top = random.uniform(0, (130, 45))
        photo = photos[number % 2].resize((500, 375), box=(left, top, left + 505, top + 380))
        (path := Path(folder, f"{label:02}", f"{number}.jpg")).parent.mkdir(exist_ok=True)
        photo.save(path, quality=90)


class PhotosByHand(Dataset):
    """What torchvision's `ImageFolder`, `RandomResizedCrop`, `ToTensor` and `Normalize` do."""

    def __init__(self, folder):
        self.paths = sorted(Path(folder).glob("*/*.jpg"))
        self.labels = np.array([int(path.parent.name) for path in self.paths])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image, (zoom, x, y) = Image.open(self.paths[index]).convert("RGB"), torch.rand(3).tolist()
        start = 0.3 * zoom * np.array([x, y])
        box = np.r_[start, start + 1 - 0.3 * zoom] * (image.size * 2)
        image = image.resize((224, 224), Image.Resampling.BILINEAR, box.tolist())
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float()
        return pixels.div_(255).sub_(0.5).div_(0.25), self.labels[index]


def our_photos(folder, sampler="balanced", **options):
    transforms = {
        "transform": ls.ImageTransform(224, augment=True),
        "eval_transform": ls.ImageTransform(224),
    }
    whole = {"val_size": 0, "test_size": 0, "verify": False}
    return ls.ImageDataModule(folder, sampler=sampler, **transforms, **whole, **options)


def forking(workers):
    if not workers:
        return {"num_workers": 0}
    return {"num_workers": workers, "persistent_workers": True, "multiprocessing_context": "fork"}


def images():
    heading("A class-balanced epoch of 3,000 JPEGs, cropped to 224 pixels", *COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        write_photos(folder, 3000)
        by_hand = PhotosByHand(folder)
        for workers in (0, 2):
            options, times = {"batch_size": 64, **forking(workers)}, []
            for _ in range(2):
                ours = our_photos(folder, **options).train_dataloader()
                theirs = DataLoader(
                    by_hand, sampler=balancing(by_hand.labels), drop_last=True, **options
                )
                epochs = [
                    [seconds(partial(drain, each)) for each in (ours, theirs)] for _ in range(4)
                ]
                times.append([epochs[0], np.mean(epochs[1:], axis=0)])
            first, later = np.min(times, axis=0)
            versus(f"the first, {workers} workers", "Pillow and a `DataLoader`", *first, 1.3)
            versus(f"the next three, {workers} workers", "Pillow and a `DataLoader`", *later, 3)


class MemmapByHand(Dataset):
    def __init__(self, inputs, labels):
        self.inputs, self.labels = inputs, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return torch.from_numpy(self.inputs[index].copy()), self.labels[index]


def stored():
    import datasets

    datasets.disable_progress_bars()
    heading("A class-balanced epoch from a file, in batches of 256", *COLUMNS)
    labels, random = long_tailed(100_000, 10), np.random.default_rng(4)

    def race(name, ours, theirs):
        loaders = (
            ls.SamplingLoader(ours, "balanced", batch_size=256),
            DataLoader(theirs, 256, sampler=balancing(labels), drop_last=True),
        )
        versus(name, "`DataLoader`", *best_of(2, *(partial(drain, each) for each in loaders)), 5)

    with tempfile.TemporaryDirectory() as folder:
        for name, shape, kind in (
            ("64 floats", (64,), "f4"),
            ("32-pixel images", (3, 32, 32), "u1"),
        ):
            np.save(
                path := f"{folder}/{name}.npy",
                random.integers(9, size=(len(labels), *shape), dtype="u1").astype(kind),
            )
            mapped = np.load(path, mmap_mode="r")
            race(
                f"a memmap of {name}", ls.ArrayDataset(mapped, labels), MemmapByHand(mapped, labels)
            )
        tokens = random.integers(30_000, size=(len(labels), 128), dtype=np.int32)
        cases = {
            "128 tokens, as torch": ({"input_ids": tokens}, "torch"),
            "20 numeric columns": (
                {f"x{at}": random.random(len(labels)) for at in range(20)},
                None,
            ),
            "text": ({"text": [f"review {row} " * 20 for row in range(len(labels))]}, None),
        }
        for name, (columns, form) in cases.items():
            datasets.Dataset.from_dict(columns | {"label": labels}).save_to_disk(f"{folder}/{name}")
            data = datasets.load_from_disk(f"{folder}/{name}").with_format(form)
            race(f"Hugging Face, {name}", data, data)

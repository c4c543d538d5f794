"""Time and check the training path on a CUDA device: `make gpu`, or `make gpu ARGS=tables`."""

import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from torch.utils.data import DataLoader, TensorDataset
from transformers import ResNetConfig, ResNetForImageClassification

import lightning_sampling as ls
from benchmarks.feeding import PhotosByHand, forking, our_photos, write_photos
from benchmarks.fits import QUIET, Model, ReadyMade
from benchmarks.timing import COLUMNS, balancing, heading, long_tailed, versus

WORKERS = min(os.cpu_count() - 1, 8)
READY, BY_HAND = "ready-made batches on the device", f"a pinned `DataLoader`, {WORKERS} workers"


class ResNet18(Model):
    def __init__(self):
        super().__init__(1, 1, 1)
        sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 20}
        self.net = ResNetForImageClassification(ResNetConfig(layer_type="basic", **sizes))

    def forward(self, inputs):
        return self.net(inputs).logits


class Clock(Callback):
    def __init__(self):
        self.times = []

    def on_train_epoch_end(self, trainer, model):
        torch.cuda.synchronize()
        self.times.append(time.perf_counter())


def step_time(model, feed, epochs, **options):
    """Over all epochs but the first, in which workers start and kernels are chosen."""
    clock = Clock()
    trainer = Trainer(
        accelerator="gpu", devices=1, max_epochs=epochs, callbacks=[clock], **QUIET, **options
    )
    trainer.fit(model(), feed())
    return np.diff(clock.times).mean() / trainer.num_training_batches


def race(name, model, ours, by_hand, rounds, epochs, **options):
    """`ours` makes a DataModule for a sampler. The feeds take turns, and each one's best counts."""
    loader = ours("balanced").train_dataloader()
    some = [[part.cuda() for part in batch] for _, batch in zip(range(16), loader, strict=False)]
    ready = ReadyMade([some[step % len(some)] for step in range(len(loader))])
    del loader
    timed = partial(step_time, model, **options)
    feeds = [partial(ours, each, device_feed=True) for each in ("balanced", "priority")]
    feeds += [partial(ours, "balanced", device_feed=False), lambda: ready]
    static, fed, plain, limit = np.min(
        [[timed(feed, epochs) for feed in feeds] for _ in range(rounds)], axis=0
    )
    versus(name, READY, static, limit, 0.95)
    versus(name, "the same with `device_feed=False`", static, plain)
    versus(name, BY_HAND, static, timed(by_hand, 2), 2)
    versus(f"{name}, with feedback", "the same without", fed, static, 0.97)


def race_on_arrays(name, model, inputs, labels, batch, **options):
    def ours(sampler, **options):
        data = ls.ArrayDataset(inputs, labels)
        return ls.SamplingDataModule(data, sampler=sampler, batch_size=batch, **options)

    def by_hand():
        data, sampler = TensorDataset(inputs, torch.from_numpy(labels)), balancing(labels)
        return DataLoader(
            data, batch, sampler=sampler, drop_last=True, pin_memory=True, **forking(WORKERS)
        )

    race(name, model, ours, by_hand, **options)


def tables():
    for rows, batch in ((300_000, 1024), (2_000_000, 32_768)):
        labels = long_tailed(rows, classes=2)
        inputs, model = torch.randn(len(labels), 32), partial(Model, 32, 256, 2)
        race_on_arrays(
            f"a table, batch {batch:,}", model, inputs, labels, batch, rounds=3, epochs=3
        )


def arrays():
    labels = long_tailed(20_000, classes=20)
    inputs, name = torch.randn(len(labels), 3, 32, 32), "ResNet-18, 32-pixel arrays"
    race_on_arrays(name, ResNet18, inputs, labels, 256, rounds=3, epochs=2, precision="bf16-mixed")


def photos():
    with tempfile.TemporaryDirectory() as folder:
        write_photos(folder, 5000)
        files = PhotosByHand(folder)

        def by_hand():
            options = {"drop_last": True, "pin_memory": True, **forking(WORKERS)}
            return DataLoader(files, 128, sampler=balancing(files.labels), **options)

        ours, name = partial(our_photos, folder, batch_size=128), "ResNet-18, JPEGs at 224 pixels"
        race(name, ResNet18, ours, by_hand, rounds=1, epochs=5, precision="bf16-mixed")


def checks():
    print(flush=True)
    tests = (
        "tests/integrations/lightning/test_gpu.py",
        "tests/loading/test_devices.py",
        f"-n={max(WORKERS, 1)}",
    )
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q", "--disable-warnings", *tests]))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device, so nothing was checked or timed.")
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    heading(f"A step of `Trainer.fit` on {torch.cuda.get_device_name()}", *COLUMNS)
    for section in sys.argv[1:] or ("tables", "arrays", "photos", "checks"):
        globals()[section]()

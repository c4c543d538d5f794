"""Whole fits under a Trainer."""

import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import lightning_sampling as ls
from benchmarks.timing import COLUMNS, balancing, heading, long_tailed, versus

QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)


class Model(LightningModule):
    def __init__(self, inputs, hidden, classes):
        super().__init__()
        self.net = nn.Sequential(
            nn.Flatten(), nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, classes)
        )

    def forward(self, inputs):
        return self.net(inputs)

    def training_step(self, batch):
        losses = F.cross_entropy(self(batch[0]), batch[1], reduction="none")
        return {"loss": losses.mean(), "per_sample_loss": losses}

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class Paired(Model):
    def training_step(self, batch):
        return sum(Model.training_step(self, part)["loss"] for part in batch.values())


def step_times(rounds, shape, *feeds, model=Model, **options):
    """The best time of a step for each feed, set-up included. The feeds take turns."""

    def fit(feed):
        trainer = Trainer(accelerator="cpu", **QUIET, **options)
        start = time.perf_counter()
        trainer.fit(model(*shape), feed())
        return (time.perf_counter() - start) / trainer.global_step

    return np.min([[fit(feed) for feed in feeds] for _ in range(rounds)], axis=0)


def fashion():
    train = ls.FashionMNISTDataModule().dataset("train")
    return TensorDataset(*train.dataset.read_batch(train.indices))


def ours(data, batch, *samplers):
    return [
        partial(ls.SamplingDataModule, data, sampler=sampler, batch_size=batch)
        for sampler in samplers
    ]


def fits():
    heading("A step of `Trainer.fit`", *COLUMNS)
    labels = long_tailed(500_000, classes=2)
    table = TensorDataset(torch.randn(len(labels), 32), torch.from_numpy(labels))

    def by_hand():
        return DataLoader(table, 1024, sampler=balancing(labels))

    focused = partial(ls.RatioSampler, focus=0.9)
    feeds = ours(table, 1024, ls.RatioSampler, ls.ClassPrioritySampler, focused)
    ready = list(ls.SamplingLoader(table, ls.RatioSampler, batch_size=1024))
    *times, limit, peer = step_times(
        11, (32, 64, 2), *feeds, lambda: ReadyMade(ready), by_hand, max_epochs=1
    )
    for name, own in zip(("ratio", "priority", "`focus`"), times, strict=True):
        versus(f"table, {name}", "ready-made batches", own, limit, 0.85)
        versus(f"table, {name}", "`TensorDataset` and `WeightedRandomSampler`", own, peer, 2)
    several = partial(
        ls.SamplingDataModule, {"a": table, "b": table}, sampler="ratio", batch_size=1024
    )
    pairs = partial(ReadyMade, [{"a": batch, "b": batch} for batch in ready])
    times = step_times(5, (32, 64, 2), several, pairs, model=Paired, max_epochs=1)
    versus("table, two loaders", "ready-made batches", *times)

    images = fashion()
    ready = list(ls.SamplingLoader(images, ls.ClassBalancedSampler, batch_size=128))
    feeds = ours(images, 128, ls.ClassBalancedSampler, ls.ClassPrioritySampler)
    *times, limit = step_times(9, (784, 256, 10), *feeds, lambda: ReadyMade(ready), max_epochs=6)
    for name, own in zip(("balanced", "priority"), times, strict=True):
        versus(f"Fashion-MNIST, {name}", "ready-made batches", own, limit, 0.95)
    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run(
        [sys.executable, *launch, "-m", __name__],
        check=True,
        timeout=600,
        stderr=subprocess.DEVNULL,
    )


class ReadyMade:
    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        return iter(self.batches)


if __name__ == "__main__":
    feeds = ours(fashion(), 128, ls.ClassPrioritySampler, ls.ClassBalancedSampler)
    times = step_times(7, (784, 256, 10), *feeds, max_epochs=6, devices=2, strategy="ddp")
    if torch.distributed.get_rank() == 0:
        versus("Fashion-MNIST, priority, two processes", "the same with balanced", *times, 0.91)

"""What the stored files were made from. Only public names, so that every release can run it."""

from functools import partial

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

import lightning_sampling as ls

SIZES = [120, 40, 19, 5, 1]
LABELS = np.repeat(np.arange(5), SIZES)[np.arange(185) * 41 % 185]
TAGS = [[label] if row % 3 else [label, 99] for row, label in enumerate(LABELS.tolist())]
WORLD_SIZES = (1, 3)


def own_sources(num_replicas, rank, **options):
    """The sampler of `per_rank=True`, which has no public class."""
    sources = [ls.ArrayDataset(np.zeros(size, int)) for size in SIZES]
    mixing = partial(ls.ConcatSampler, weights=[3, 1, 1, 2, 1], repeat=3, steps_per_epoch=9)
    data = ls.MultiSourceDataModule(sources, sampler=mixing, per_rank=True, **options)
    return data.train_dataloader().sampler


SAMPLERS = {
    "shuffle": partial(ls.ShuffleSampler, LABELS),
    "ratio": partial(ls.RatioSampler, LABELS, 0.6),
    "ratio mapping": partial(ls.RatioSampler, LABELS, {0: 0.3, 1: 1, 2: 2, 3: 3.3, 4: 0}),
    "balanced": partial(ls.ClassBalancedSampler, LABELS),
    "sqrt": partial(ls.ClassBalancedSampler, LABELS, power=0.5),
    "progressive": partial(ls.ClassBalancedSampler, LABELS, mix="linear", epochs=3),
    "one epoch": partial(ls.ClassBalancedSampler, LABELS, mix="linear", epochs=1),
    "many classes": partial(ls.ClassBalancedSampler, np.arange(185) % 50, seed=5),
    "pk": partial(ls.ClassBalancedSampler, LABELS, samples_per_class=2),
    "priority": partial(ls.ClassPrioritySampler, LABELS, epochs=3, update_every=3),
    "priority momentum": partial(
        ls.ClassPrioritySampler, LABELS, epochs=3, momentum=0.5, rescale=True, update_every=2
    ),
    "concat quota": partial(ls.ConcatSampler, SIZES, 7),
    "concat repeat": partial(ls.ConcatSampler, SIZES, 5, repeat=2),
    "concat ordered": partial(ls.ConcatSampler, SIZES, 7, shuffle=False),
    "concat replacement": partial(ls.ConcatSampler, SIZES, 7, replacement=True),
    "concat weights": partial(ls.ConcatSampler, SIZES, weights=[1, 2, 3, 1, 2]),
    "concat power": partial(ls.ConcatSampler, SIZES, power=0.3),
    "weighted": partial(ls.WeightedSampler, 1 + LABELS / 3),
    "weighted replacement": partial(ls.WeightedSampler, 1 + LABELS, replacement=True),
    "weighted groups": partial(ls.WeightedSampler, 1 + LABELS, groups=LABELS % 2),
    "repeat factor": partial(ls.RepeatFactorSampler, TAGS, 0.3),
    "repeat factor groups": partial(ls.RepeatFactorSampler, TAGS, 0.3, groups=LABELS % 2),
    "cbgs": partial(ls.CBGSSampler, LABELS),
    "cbgs multi-label": partial(ls.CBGSSampler, TAGS),
    "cbgs groups": partial(ls.CBGSSampler, TAGS, groups=LABELS % 2),
    "group": partial(ls.GroupSampler, LABELS),
    "own sources": own_sources,
}
SAMPLER_CASES = [
    (name, world) for name in SAMPLERS for world in WORLD_SIZES if world == 1 or "own" not in name
]


def ranks_of(name, world):
    make = partial(SAMPLERS[name], global_batch_size=12, num_replicas=world)
    return [make(rank=rank) for rank in range(world)]


def steps_of(name, ranks, passes):
    """Each step's batches, by rank. Priority samplers are told of its losses first."""
    for _ in range(passes):
        for batches in zip(*ranks, strict=True):
            rows = np.ravel(batches)
            for sampler in ranks if "priority" in name else ():
                sampler.report_losses(rows * 7 % 11 / 4 * (LABELS[rows] != 1))
            yield list(batches)


class Transformed(ls.ArrayDataset):
    target_transform = bool


_UNLABELLED = ls.ArrayDataset(np.arange(185), np.where(LABELS == 3, -100, LABELS))
LOADERS = {
    name: partial(ls.SamplingLoader, dataset, sampler, batch_size=12)
    for name, dataset, sampler in [
        ("target transform", Transformed(np.arange(185), LABELS), ls.ClassBalancedSampler),
        ("ignore label", _UNLABELLED, ls.RatioSampler),
        ("ignore label, cbgs", _UNLABELLED, partial(ls.CBGSSampler, steps_per_epoch=9)),
        ("ignore label, weighted", _UNLABELLED, ls.WeightedSampler.inverse_frequency),
    ]
}
"""Labels whose reading differs between releases."""


def rows_of(batches):
    return [rows.tolist() for rows, _ in batches]


FITS = {
    "priority": partial(ls.ClassPrioritySampler, update_every=2, momentum=0.5, alpha=3),
    "validated": partial(ls.ClassPrioritySampler, source="validation", combine="multiply"),
    "progressive": partial(ls.ClassBalancedSampler, mix="linear"),
}


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(())), []

    def validation_step(self, batch):
        return {"per_sample_loss": batch[0] * 7 % 11 / 4 * (batch[1] != 1)}

    def training_step(self, batch):
        self.batches.append(batch[0].tolist())
        return {"loss": (self.weight - batch[1].sum() / 12) ** 2} | self.validation_step(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def fit(name, callbacks=(), ckpt_path=None, **options):
    """The batches, the last weight, and the monitor's counts."""
    rows, model, monitor = ls.ArrayDataset(np.arange(185), LABELS), Model(), ls.SamplingMonitor()
    Trainer(
        accelerator="cpu",
        max_epochs=3,
        logger=False,
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[monitor, *callbacks],
        **options,
    ).fit(
        model,
        ls.SamplingDataModule(rows, rows, sampler=FITS[name], batch_size=24),
        ckpt_path=ckpt_path,
        weights_only=True,
    )
    drawn = [record["drawn"].tolist() for record in monitor.history.values()]
    return {"batches": model.batches, "weight": model.weight.item(), "drawn": drawn}


_SMALL = "model.net.hidden=[4] trainer.accelerator=cpu data.global_batch_size=8"
RUNS = {
    "table": (
        f"{_SMALL} data=table data.path=claims.csv data.label=fraud data.id=claim sampler=priority",
        "claims.csv",
    ),
    "images": (
        f"{_SMALL} data=images data.path=photos data.transform.size=4 sampler=sqrt",
        "photos",
    ),
    "arrays": (
        f"{_SMALL} data=arrays data.dataset.features=x.npy data.dataset.labels=y.npy sampler=ratio",
        "x.npy",
    ),
}
"""The overrides of each `train.py` run, and what it predicts. Paths are below `inputs`."""

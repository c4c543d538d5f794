"""What loss feedback buys, over five seeds: `python -m benchmarks.feedback [SECTION ...]`."""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import lightning_sampling as ls
from benchmarks.quality import SEEDS, by_case, spread, train_in
from benchmarks.timing import heading, row
from lightning_sampling.app.classifier import Classifier

TUNED_ON, UNTOUCHED = (0, 2, 6, 7), (1, 3, 4, 5, 8, 9)
BINARY = "data=fashion_mnist_binary data.imbalance=50"
BLIND = "model._target_=benchmarks.feedback.Blind"


class Blind(Classifier):
    """For the ablations: it trains as usual, but tells the sampler that every loss is 1."""

    def training_step(self, batch):
        outputs = super().training_step(batch)
        return outputs | {"per_sample_loss": torch.ones_like(outputs["per_sample_loss"])}


def named(recipe):
    return f"`{recipe.replace(BLIND, '').strip()}`" + (", constant losses" * (BLIND in recipe))


def seconds(runs):
    return f"{np.median([each['seconds'] for each in runs]):.1f}"


def binary(pool, title, rows, groups, extra=""):
    """A cell is the mean over some positive classes, with its spread over the seeds."""
    positives = sorted({positive for group in groups.values() for positive in group})
    heading(title, "Sampler", "Epochs", "Seconds", "Validation", *groups)
    for recipe, epochs in rows:
        common = f"{BINARY} {extra} {recipe} trainer.max_epochs={epochs}"
        runs = by_case(pool, [f"{common} data.positive={at}" for at in positives])
        val, test = (
            pd.DataFrame(
                [[run[f"{split}/average_precision"] for run in seeds] for seeds in runs], positives
            )
            for split in ("val", "test")
        )
        cells = (spread(test.loc[list(group)].mean()) for group in groups.values())
        row(named(recipe), epochs, seconds(np.ravel(runs)), spread(val.mean()), *cells)


def static(ratio):
    return f"sampler=ratio sampler.ratio={ratio}"


def short(pool):
    rows = [*((static(ratio), 8) for ratio in (1, 3, 7)), (static(1), 4)]
    rows += [(f"sampler=hard {BLIND}", 4), *(("sampler=hard", epochs) for epochs in (3, 4, 5))]
    groups = {"All ten": range(10), "Tuned on": TUNED_ON, "Untouched": UNTOUCHED, "Shirts": [6]}
    binary(pool, "One rare class", rows, groups)


def long(pool):
    groups = {"Both": (4, 6), "Coats": [4], "Shirts": [6]}
    hard = [("sampler=hard", 16), (f"sampler=hard {BLIND}", 16)]
    binary(pool, "16 epochs", [(static(1), 16), *hard], groups)
    rows = [(static(1), 16), *hard, ("sampler=shuffle", 16), ("sampler=hard sampler.power=1", 16)]
    binary(pool, "5% of the labels flipped", rows, groups, "data.flipped=0.05")


def recalls(predictions, bias):
    chances = predictions.filter(like="probability_")
    names = chances.columns.str.removeprefix("probability_")
    chosen = (np.log(chances.to_numpy() + 1e-30) + bias).argmax(axis=1)
    labels = names.get_indexer(predictions.label)
    return np.bincount(labels, chosen == labels) / np.bincount(labels)


def with_bias(overrides):
    """Raise the worst class's bias for as long as that costs validation data under 0.5 points."""
    with tempfile.TemporaryDirectory() as folder:
        train_in(folder, overrides)
        val, test = (pd.read_csv(Path(folder, f"{x}predictions.csv")) for x in ("val_", ""))
    bias, tried = np.zeros(10), []
    for _ in range(200):
        tried.append((found := recalls(val, bias), bias))
        bias = bias + 0.02 * (np.arange(10) == found.argmin())
    allowed = [each for each in tried if each[0].mean() >= tried[0][0].mean() - 0.005]
    found = recalls(test, max(allowed, key=lambda each: each[0].min())[1])
    return found.mean(), found.min()


def classes(pool):
    heading("Ten classes", "Imbalance", "Sampler", "Seconds", "Balanced accuracy", "Worst recall")
    recipes = "sampler=balanced", "sampler=priority", f"sampler=priority {BLIND}", "sampler=hard"
    for imbalance, epochs in ((1, 10), (100, 30)):
        common = f"data=fashion_mnist data.imbalance={imbalance} trainer.max_epochs={epochs}"
        for recipe, runs in zip(
            recipes, by_case(pool, [f"{common} {r}" for r in recipes]), strict=True
        ):
            scores = (
                [run[f"test/{key}"] for run in runs]
                for key in ("balanced_accuracy", "worst_recall")
            )
            row(imbalance, named(recipe), seconds(runs), *map(spread, scores))
        if imbalance == 1:
            biased = pool.map(
                with_bias, [f"{common} {recipes[0]} seed={seed}" for seed in SEEDS], 1
            )
            row(
                imbalance,
                f"{named(recipes[0])}, then a bias",
                "",
                *map(spread, zip(*biased, strict=True)),
            )


def flipped_in_top(source, sampler, seed):
    """The share of the hardest 1% whose label was flipped."""
    with tempfile.TemporaryDirectory() as folder:
        if source == "table":
            random, rows = np.random.default_rng(seed), 20_000
            truth, wrong = random.random(rows) < 0.1, random.random(rows) < 0.02
            features = pd.DataFrame(random.normal(size=(rows, 8)) + 2.5 * truth[:, None])
            features.add_prefix("x").assign(y=truth ^ wrong).to_csv(f"{folder}/t.csv", index=False)
            options, count = f"data=table data.path={folder}/t.csv data.label=y", 140
            flipped = np.flatnonzero(wrong)
        else:
            options, count = (
                "data=fashion_mnist data.imbalance=1 data.flipped=0.02 trainer.max_epochs=10",
                500,
            )
            data = ls.FashionMNISTDataModule(imbalance=1, flipped=0.02)
            flipped = data.rows("train")[data.flipped_samples()]
        train_in(folder, f"{options} sampler={sampler} seed={seed}")
        return pd.read_csv(f"{folder}/hard_samples.csv").row[:count].isin(flipped + 1).mean()


def flipped(pool):
    heading("Flipped labels in the hardest 1%", "Sampler", "A separable table", "Fashion-MNIST")
    for sampler in ("shuffle", "priority", "hard"):
        jobs = ([(source, sampler, seed) for seed in SEEDS] for source in ("table", "fashion"))
        row(
            f"`sampler={sampler}`",
            *(spread(pool.starmap(flipped_in_top, each, 1)) for each in jobs),
        )


if __name__ == "__main__":
    sections = {section.__name__: section for section in (short, long, classes, flipped)}
    with multiprocessing.get_context("spawn").Pool(2) as workers:
        for name in sys.argv[1:] or sections:
            sections[name](workers)

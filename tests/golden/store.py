"""Store what a release writes, and what follows from it. Run it once for each new format:

PYTHONPATH=RELEASE python -m tests.golden.store FOLDER

Checkpoints hold the path of FOLDER, so choose a neutral one, and move it here afterwards.
"""

import json
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image

import lightning_sampling as ls
from tests.golden import cases, options

RELEASE = Path(ls.__file__).parents[1]


def store_samplers(folder):
    """A state from the second epoch, and the batches up to the end of the third."""
    stored = {}
    for name, world in cases.SAMPLER_CASES:
        ranks = cases.ranks_of(name, world)
        steps = cases.steps_of(name, ranks, passes=3)
        before = list(islice(steps, len(ranks[0]) * 3 // 2))
        state = ranks[0].state_dict()
        before, after = (torch.tensor(part, dtype=torch.uint8) for part in (before, list(steps)))
        stored[f"{name} on {world}"] = {"state": state, "before": before, "after": after}
    torch.save(stored, folder / "samplers.pt")
    torch.save({name: options.run(name) for name in options.SAMPLERS}, folder / "options.pt")


def store_loaders(folder):
    stored = {}
    for name, make in cases.LOADERS.items():
        batches = iter(loader := make())
        next(batches)
        stored[name] = {"state": loader.state_dict(), "after": cases.rows_of([*batches, *loader])}
    torch.save(stored, folder / "loaders.pt")


def store_fits(folder):
    """Lightning's own checkpoints: in mid-epoch, after a last batch, and at an epoch's end."""
    results = {}
    for name in cases.FITS:
        common = {"dirpath": folder, "save_top_k": -1, "auto_insert_metric_name": False}
        results[name] = cases.fit(
            name,
            [
                ModelCheckpoint(filename=f"{name}-{{step}}-batch", every_n_train_steps=1, **common),
                ModelCheckpoint(filename=f"{name}-{{step}}-epoch", **common),
            ],
        )
    for path in folder.glob("*.ckpt"):
        if path.stem.partition("-")[2] not in ("10-batch", "14-batch", "7-epoch"):
            path.unlink()
    (folder / "unbroken.json").write_text(json.dumps(results))


def write_inputs(folder):
    random, rare = np.random.default_rng(0), np.arange(60) % 4 == 0
    (folder / "claims.csv").write_text(
        "claim,row,amount,city,urgent,filed,fraud\n"
        + "".join(
            f'C{row:03},{row},"${random.gamma(2, 900) + 3000 * fraud:,.2f}",'
            f"{random.choice(['Paris', 'Lyon', 'NA'])},{random.choice(['yes', 'no'])},"
            f"{1 + row % 28}/{1 + row % 12}/2024,{int(fraud)}\n"
            for row, fraud in enumerate(rare)
        )
    )
    for row, dog in enumerate(rare[:24]):
        path = folder / "photos" / ("dog" if dog else "cat") / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((random.integers(0, 99, (5, 6)) + 99 * dog).astype(np.uint8)).save(path)
    np.save(folder / "x.npy", (random.normal(size=(60, 2)) + rare[:, None]).astype(np.float32))
    np.save(folder / "y.npy", rare.astype(np.uint8))


def store_runs(folder):
    """A run of two epochs, its predictions, and its weights after two more."""

    def run(script, *arguments):
        command = [sys.executable, RELEASE / script, *arguments]
        subprocess.run(command, cwd=folder / "inputs", check=True, timeout=200)

    (folder / "inputs").mkdir()
    write_inputs(folder / "inputs")
    for name, (overrides, inputs) in cases.RUNS.items():
        here, longer = folder / name, folder / "longer"
        run("train.py", *overrides.split(), "trainer.max_epochs=2", f"hydra.run.dir={here}")
        run("predict.py", here / "checkpoints/best.ckpt", inputs, "-o", folder / f"{name}.csv")
        shutil.copytree(here, longer)
        run("train.py", *overrides.split(), "trainer.max_epochs=4", f"hydra.run.dir={longer}")
        weights = torch.load(longer / "checkpoints/last.ckpt")["state_dict"]
        torch.save(weights, folder / f"{name}.pt")
        shutil.rmtree(longer)
        for unread in (*here.glob("*.png"), *here.glob(".lock")):
            unread.unlink()


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    for part in ("fits", "runs"):
        (root / part).mkdir(parents=True)
    store_samplers(root)
    store_loaders(root)
    store_fits(root / "fits")
    store_runs(root / "runs")

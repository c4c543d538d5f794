"""Held-out loss of a byte-level language model on three sources: `python -m benchmarks.mixing`."""

import multiprocessing
import sysconfig
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from lightning import Trainer, seed_everything
from torch.utils.data import Subset

import lightning_sampling as ls
from benchmarks.quality import SEEDS
from benchmarks.timing import heading, row
from examples.staged_language_model import Model, chunked

STEPS, LIBRARY = 600, Path(sysconfig.get_path("stdlib"))
CASES = {
    "equal shares": ({"power": 0}, False),
    "`adapt=1`": ({"adapt": 1}, False),
    "`adapt=4`": ({"adapt": 4}, False),
    "`adapt=4`, from validation": ({"adapt": 4, "adapt_source": "validation"}, False),
    "`adapt=4`, constant losses": ({"adapt": 4}, True),
}


class Scored(Model):
    def __init__(self, is_blind):
        super().__init__()
        self.is_blind = is_blind

    def training_step(self, batch):
        outputs = super().training_step(batch)
        return outputs | ({"per_sample_loss": torch.ones(len(batch[0]))} if self.is_blind else {})

    def validation_step(self, batch, batch_idx, dataloader_idx):
        return super().training_step(batch)

    def test_step(self, batch, batch_idx, dataloader_idx):
        self.log("loss", super().training_step(batch)["loss"])

    def configure_optimizers(self):
        optimiser = super().configure_optimizers()
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]


def splits():
    """Of every 20 passages of 6,400 bytes, one is for testing, and part of one for validation."""
    files = {"code": "*.py", "code tables": "encodings/cp*.py"}
    texts = {
        name: "".join(path.read_text("utf-8") for path in sorted(LIBRARY.glob(pattern)))
        for name, pattern in files.items()
    }
    train, val, test = {}, {}, {}
    for name, text in (texts | {"prose": "".join(topics.values())}).items():
        rows = np.arange(len(dataset := chunked(text)))
        passage = rows // 100 % 20
        train[name], test[name] = (Subset(dataset, rows[at]) for at in (passage > 1, passage == 1))
        val[name] = Subset(dataset, np.random.default_rng(0).choice(rows[passage == 0], 256, False))
    return train, val, test


def run(case, seed):
    torch.set_num_threads(1)
    seed_everything(seed, verbose=False)
    options, is_blind = CASES[case]
    sampler = partial(ls.ConcatSampler, steps_per_epoch=STEPS // 6, **options)
    data = ls.MultiSourceDataModule(*splits(), sampler=sampler, batch_size=32, eval_batch_size=256)
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    trainer = Trainer(max_epochs=6, devices=1, **dict.fromkeys(quiet, False))
    model, start = Scored(is_blind), time.perf_counter()
    trainer.fit(model, data)
    seconds = time.perf_counter() - start
    losses = [
        loss for scores in trainer.test(model, data, verbose=False) for loss in scores.values()
    ]
    return [*losses, max(losses), np.mean(losses)], data.sampler.stratum_probabilities(), seconds


if __name__ == "__main__":
    heading("Sources", "Shares", *splits()[0], "Worst", "Mean", "Last shares", "Seconds")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        for case in CASES:
            losses, shares, seconds = zip(*pool.map(partial(run, case), SEEDS, 1), strict=True)
            cells = (f"{np.mean(x):.3f} ± {np.std(x, ddof=1):.3f}" for x in np.transpose(losses))
            last = ", ".join(f"{share:.0%}" for share in np.mean(shares, axis=0))
            row(case, *cells, last, f"{np.median(seconds):.1f}")

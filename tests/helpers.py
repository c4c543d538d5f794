"""A dataset, a model and a Trainer that record what training receives."""

import contextlib
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

import lightning_sampling as ls

# Or each loader worker would import Lightning anew.
multiprocessing.set_forkserver_preload(
    ["__main__", __name__, "lightning_sampling.datamodules.module"]
)

ROOT = Path(__file__).resolve().parents[1]
LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [42, 14, 4]))
GROUPS = np.arange(60) % 5 == 0

SAMPLERS = {
    "shuffle": ls.ShuffleSampler,
    "ratio": partial(ls.RatioSampler, ratio=0.7),
    "progressive": partial(ls.ClassBalancedSampler, mix="linear"),
    "pk": partial(ls.ClassBalancedSampler, samples_per_class=2),
    "priority": partial(
        ls.ClassPrioritySampler, update_every=2, momentum=0.5, rescale=True, alpha=3
    ),
    "validated": partial(
        ls.ClassPrioritySampler, update_every=2, source="validation", combine="multiply"
    ),
    "hard": partial(ls.RatioSampler, ratio=0.7, focus=0.7, update_every=2),
    "adapted": partial(ls.ConcatSampler, adapt=2, adapt_source="validation", focus=0.5),
    "concat": partial(ls.ConcatSampler, samples_per_subset=10, repeat=2),
    "weighted": ls.WeightedSampler,
    "repeat_factor": partial(ls.RepeatFactorSampler, threshold=0.3, groups=True),
    "cbgs": ls.CBGSSampler,
    "group": ls.GroupSampler,
}


def numbered(labels=LABELS):
    """Samples are (own index, label)."""
    rows = np.arange(len(labels))
    return ls.ArrayDataset(rows, labels, groups=rows % 5 == 0, sources=labels, weights=1 + labels)


def data_module(sampler="priority", **options):
    options = {"global_batch_size": 6} | options
    return ls.SamplingDataModule(
        numbered(), numbered(LABELS[:21]), sampler=SAMPLERS[sampler], **options
    )


class Recorder(LightningModule):
    """Its losses depend on the sample and the step, but not on the weights or the rank."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))  # FSDP refuses a scalar.
        self.batches = []

    def losses(self, batch):
        noise = (batch[0] * 7 + self.trainer.fit_loop.total_batch_idx * 13) % 11 / 11
        return noise * ((batch[-1] + self.trainer.fit_loop.total_batch_idx // 5) % 3) * 2

    def training_step(self, batch, batch_idx):
        self.batches.append((self.current_epoch, batch_idx, batch[0].tolist()))
        return {"loss": self.weight.square().sum(), "per_sample_loss": self.losses(batch)}

    def validation_step(self, batch, batch_idx):
        return {"per_sample_loss": self.losses(batch)}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def make_trainer(**options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return Trainer(**{"accelerator": "cpu", "max_epochs": 2} | quiet | options)


def fit(data, model=None, ckpt_path=None, **options):
    model = model or Recorder()
    make_trainer(**options).fit(model, data, ckpt_path=ckpt_path)
    return model.batches


class SaveEverywhere(Callback):
    """Saves in some hooks, and lists each file with the number of batches trained by then."""

    def __init__(self, folder, hooks=("batch_end", "validation_end", "epoch_end", "epoch_start")):
        self.folder, self.hooks, self.saved = Path(folder), hooks, []

    def save(self, hook, trainer, model):
        if hook in self.hooks and not trainer.sanity_checking:
            path = self.folder / f"{len(model.batches)}-{hook}.ckpt"
            trainer.save_checkpoint(path, weights_only=False)
            self.saved.append((path, len(model.batches)))

    def on_train_batch_end(self, trainer, model, *_):
        self.save("batch_end", trainer, model)

    def on_validation_end(self, trainer, model):
        self.save("validation_end", trainer, model)

    def on_train_epoch_end(self, trainer, model):
        self.save("epoch_end", trainer, model)

    def on_train_epoch_start(self, trainer, model):
        self.save("epoch_start", trainer, model)


def check_every_resume(tmp_path, data, model=Recorder, hooks=None, **options):
    saver = SaveEverywhere(tmp_path, *([hooks] if hooks else []))
    unbroken = fit(data(), model(), callbacks=[saver], **options)
    assert unbroken == fit(data(), model(), **options)
    for path, done in saver.saved:
        assert fit(data(), model(), path, **options) == unbroken[done:], path.name


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_all(commands, timeout=200, cwd=ROOT, check=True):
    """Run (arguments, environment) pairs side by side. A hung DDP run ignores SIGTERM."""
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | environment,
            cwd=cwd,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        for arguments, environment in commands
    ]
    try:
        outputs = [process.communicate(timeout=timeout)[0] for process in processes]
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    for process, output in zip(processes, outputs, strict=True):
        assert (process.returncode == 0) == check, output[-6000:]
    return outputs


def run(*arguments, **options):
    return run_all([(arguments, {})], **options)[0]

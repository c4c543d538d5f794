"""Raise signals at random lines of a fit, and compare each resume with the unbroken run.

python -m tests.integrations.lightning.interrupt FOLDER TRIALS

Under `torch.distributed.run`, one rank or both get the signal, each at a line of its own.
"""

import logging
import os
import random
import signal
import sys
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from lightning.pytorch.plugins.environments import SLURMEnvironment

from tests.integrations.lightning.jobs import leave
from tests.integrations.lightning.learner import assert_continues, train

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
SLURM = {"SLURM_JOB_ID": "1", "SLURM_NODEID": "0"}
SLURM |= dict.fromkeys(["SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"], str(WORLD))
SLURM |= dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID"], str(RANK))
SETTINGS = (
    {"sampler": "priority"},
    {"sampler": "validated", "accumulate_grad_batches": 2, "val_check_interval": 3},
)


class RaiseAtLine(Callback):
    """Counts the lines of Python that training runs, in any library, and raises at one."""

    def __init__(self, line=-1, number=None):
        self.line, self.number, self.lines = line, number, 0

    def trace(self, frame, event, _):
        self.lines += event == "line"
        if self.lines == self.line and self.number:
            sys.settrace(None)
            number, self.number = self.number, None
            signal.raise_signal(number)
        return self.trace

    def on_train_start(self, *_):
        sys.settrace(self.trace)

    def on_train_end(self, *_):
        sys.settrace(None)

    on_exception = on_train_end


def run(folder, settings, callbacks=(), ckpt_path=None):
    options = {"devices": WORLD, "strategy": "ddp" if WORLD > 1 else "auto", **settings}
    scontrol = "lightning.pytorch.trainer.connectors.signal_connector.call"
    with mock.patch.dict(os.environ, SLURM), mock.patch(scontrol, return_value=0):
        return train(
            ckpt_path=ckpt_path,
            callbacks=callbacks,
            plugins=[SLURMEnvironment()],
            default_root_dir=folder,
            enable_checkpointing=any(isinstance(c, OnExceptionCheckpoint) for c in callbacks),
            **options,
        )


def main(folder, trials):
    chance, counters = random.Random(0), [RaiseAtLine() for _ in SETTINGS]
    unbroken = [run(folder, *pair) for pair in zip(SETTINGS, zip(counters), strict=True)]
    steps = Counter()
    for trial in range(trials):
        kind, number, here = trial // 3 % 2, SIGNALS[trial % 3], folder / str(trial)
        parts = [chance.uniform(0, 0.97) for _ in range(WORLD)]
        receivers = chance.choice([range(WORLD), [chance.randrange(WORLD)]])
        line = 1 + int(parts[RANK] * counters[kind].lines)
        raiser = RaiseAtLine(line, number if RANK in receivers else None)
        with suppress(SystemExit):
            run(here, SETTINGS[kind], [raiser, OnExceptionCheckpoint(here)])
        # A requeue signal that reaches the ranks in different steps saves twice.
        paths = sorted(here.glob("*.ckpt"))
        assert paths
        for path in paths:
            assert (path.stem == "on_exception") == (number != signal.SIGUSR1)
            resumed = run(folder, SETTINGS[kind], ckpt_path=path)
            assert_continues(resumed, unbroken[kind], f"{number!r} at line {line} of trial {trial}")
        steps[len(resumed.batches)] += 1
    return steps


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    left = main(Path(sys.argv[1]), int(sys.argv[2]))
    if RANK == 0:
        print(f"{left.total()} resumes, from {len(left)} different steps, ended bit for bit.")
    if dist.is_initialized():
        leave()

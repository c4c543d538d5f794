"""SIGKILL a two-process run at random moments, and compare its weights with an unbroken run's.

python -m tests.kill_and_restart FOLDER [KILLS]
"""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]


def start(folder, epochs):
    settings = "sampler=priority trainer.devices=2 sampler.update_every=2 model.net.dropout=0.1"
    saving = f"callbacks.last.every_n_steps=2 trainer.max_epochs={epochs} hydra.run.dir={folder}"
    command = [sys.executable, ROOT / "train.py", *settings.split(), *saving.split()]
    command.append("trainer.accelerator=cpu")
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def read(folder):
    return torch.load(folder / "checkpoints" / "last.ckpt", weights_only=True)


def finish(folder, epochs):
    process = start(folder, epochs)
    try:
        assert process.wait(timeout=200) == 0
    finally:
        kill(process)
    return read(folder)["state_dict"]


def kill_while_training(folder, epochs, delay):
    """Most of a short run is start-up, so the clock starts at the first new checkpoint."""
    last, started = folder / "checkpoints" / "last.ckpt", time.time()
    process = start(folder, epochs)
    try:
        while not last.exists() or last.stat().st_mtime < started:
            assert process.poll() is None, "the run ended before it could be killed"
            assert time.time() < started + 120, "the run hangs"
            time.sleep(0.005)
        time.sleep(delay)
    finally:
        assert kill(process) == -signal.SIGKILL
    return read(folder)["global_step"]


def main(folder, kills):
    chance, epochs = random.Random(0), 6 * kills
    steps = [
        kill_while_training(folder / "killed", epochs, chance.uniform(0, 0.3)) for _ in range(kills)
    ]
    killed, unbroken = (finish(folder / name, epochs) for name in ("killed", "unbroken"))
    torch.testing.assert_close(killed, unbroken, rtol=0, atol=0)
    print(f"Killed after steps {steps}; the final weights are equal bit for bit.")
    return steps


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 20)

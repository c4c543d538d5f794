"""Run the projects of docs/existing-projects.md, with its changes. Arguments: FOLDER

Each trains with class balance and with feedback, and then resumes. The ranks share this one job.
"""

import json
import os
import re
import runpy
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import datasets  # noqa: F401
import lightning  # noqa: F401
import pytorch_lightning  # noqa: F401
import torch.distributed as dist

import lightning_sampling.transformers  # noqa: F401
from lightning_sampling.loading.reader import BatchSource
from tests.helpers import ROOT
from tests.integrations.lightning.jobs import leave

PAGE = (ROOT / "docs/existing-projects.md").read_text()
SOURCES = ROOT / "examples/projects"
CHECKPOINT = "saved/step=25.ckpt"


def diffs(name):
    return re.findall(rf"```diff {name}\n(.*?)```", PAGE, re.DOTALL)


def patched(name, with_feedback):
    lines = (SOURCES / name).read_text().splitlines()
    for line in "".join(diffs(name)[: 1 + with_feedback]).splitlines():
        if line[0] == " ":
            at = lines.index(line[1:]) + 1
        elif line[0] == "-":
            lines.pop(at := lines.index(line[1:]))
        else:
            lines.insert(at, line[1:])
    text = "\n".join(lines)
    return text.replace('"balanced"', '"priority"') if with_feedback and name != "cli.py" else text


def commands(devices):
    """By project: its arguments, those for feedback, and those that resume."""
    cli = ["fit", "--config=cli.yaml", f"--trainer.devices={devices}"]
    return {
        "classic.py": ([f"--devices={devices}"], [], [f"--resume={CHECKPOINT}"]),
        "cli.py": (cli, ["--data.sampler=priority"], [f"--ckpt_path={CHECKPOINT}"]),
        "hydra_app.py": (
            [f"trainer.devices={devices}"],
            ["sampler=priority"],
            [f"resume='{CHECKPOINT}'"],
        ),
        "hugging_face.py": ([], [], ["--resume=saved/checkpoint-25"]),
        "own_loop.py": ([], [], ["--resume=saved/25"]),
    }


def batches_of(script, arguments):
    """The rows and the count of rare labels of each training batch."""
    seen, read = [], BatchSource.__getitem__

    def spy(source, request):
        loaded = read(source, request)
        if "evaluation" not in request[1]:
            labels = loaded.batch["labels" if isinstance(loaded.batch, dict) else 1]
            seen.append((request[0].tolist(), int(labels.sum())))
        return loaded

    with (
        mock.patch.object(BatchSource, "__getitem__", spy),
        mock.patch.object(sys, "argv", [str(script), *arguments]),
        mock.patch.dict(os.environ),
    ):
        runpy.run_path(str(script), run_name="__main__")
    if dist.is_initialized():
        dist.barrier()
    return seen


def prepare(folder):
    for name in commands(1):
        for with_feedback in (False, True):
            shutil.copytree(SOURCES, home := Path(folder, f"{name}-{with_feedback}"))
            (home / name).write_text(patched(name, with_feedback))


def main(folder):
    found = {}
    for name, (usual, feedback, resume) in commands(os.environ.get("WORLD_SIZE", 1)).items():
        runs = {"balanced": [], "feedback": feedback, "resumed": feedback + resume}
        for run, more in runs.items():
            with chdir(home := Path(folder, f"{name}-{run != 'balanced'}")):
                found[f"{name} {run}"] = batches_of(home / name, usual + more)
    Path(folder, f"seen.{os.environ.get('RANK', 0)}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
    if dist.is_initialized():
        leave()

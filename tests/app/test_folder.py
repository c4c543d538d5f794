import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
import torch
from lightning.pytorch import Callback

import lightning_sampling as ls
from tests.app.helpers import overlapping, table, trained, weights
from tests.helpers import ROOT, run

# The best epoch is then the first, and training on only makes the score worse.
GETS_WORSE = "monitor=val/balanced_accuracy", "callbacks.best.mode=min"


def files_of(folder):
    paths = [*folder.glob(".hydra/*"), *folder.glob("checkpoints/*"), folder / "metrics.json"]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.parametrize("move", [shutil.copytree, shutil.move])
def test_a_copied_or_renamed_folder_keeps_its_own_best(tmp_path, move):
    first, second = tmp_path / "first", tmp_path / "second"
    metrics = trained(first, *GETS_WORSE)
    best = weights(first, "best")
    move(first, second)
    shutil.rmtree(first, ignore_errors=True)
    trained(first, "seed=1")
    for epochs in (3, 6):
        again = trained(second, *GETS_WORSE, epochs=epochs)
        assert again["test/accuracy"] == metrics["test/accuracy"]
        torch.testing.assert_close(weights(second, "best"), best)


def test_a_run_that_goes_on_elsewhere_takes_its_best_along(tmp_path):
    trained(tmp_path / "a", *GETS_WORSE)
    before = files_of(tmp_path / "a")
    trained(tmp_path / "b", *GETS_WORSE, f"ckpt_path={tmp_path}/a/checkpoints/last.ckpt", epochs=6)
    torch.testing.assert_close(weights(tmp_path / "b", "best"), weights(tmp_path / "a", "best"))
    assert files_of(tmp_path / "a") == before


@pytest.mark.parametrize(
    ("change", "epochs"),
    [("sampler=ratio", 3), ("monitor=val/accuracy", 4), ("data.global_batch_size=24", 4)],
)
def test_a_refused_resume_changes_nothing(tmp_path, change, epochs):
    trained(tmp_path)
    before = files_of(tmp_path)
    with pytest.raises(ls.SamplingError):
        trained(tmp_path, change, epochs=epochs)
    assert files_of(tmp_path) == before


def test_a_damaged_last_checkpoint_gives_way_to_the_best(tmp_path):
    trained(tmp_path)
    os.truncate(tmp_path / "checkpoints/last.ckpt", 999)
    with pytest.raises(ls.SamplingError, match=r"add (ckpt_path=\S+best\.ckpt)$") as refusal:
        trained(tmp_path, epochs=4)
    advice = str(refusal.value).split()[-1]
    assert trained(tmp_path, advice, epochs=4)["train/samples"] == 4 * 7 * 48


def test_a_full_disk_is_a_message_and_leaves_no_part(tmp_path, monkeypatch):
    trained(tmp_path)
    before = files_of(tmp_path)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("lightning_sampling.app.folder.SavedConfig.write", lambda _: None)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ls.SamplingError, match=r"\.ckpt: No space left on device\. Make room"):
        trained(tmp_path, epochs=4)
    assert files_of(tmp_path) == before


@contextmanager
def running(folder, *overrides):
    command = [sys.executable, ROOT / "train.py", f"hydra.run.dir={folder}", *overrides]
    process = subprocess.Popen([*command, "trainer.max_epochs=9999"], start_new_session=True)
    try:
        while not (folder / "checkpoints/last.ckpt").exists():
            assert process.poll() is None
            time.sleep(0.05)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.timeout(120)
def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path):
    workers = "data.num_workers=1", "+data.persistent_workers=true"
    with running(tmp_path, *workers) as first:
        with pytest.raises(ls.SamplingError, match="Another run is using"):
            trained(tmp_path)
        first.kill()  # Its workers live on.
        epochs = torch.load(tmp_path / "checkpoints/last.ckpt")["epoch"] + 3
        assert trained(tmp_path, epochs=epochs)["train/samples"] == epochs * 7 * 48


@pytest.mark.timeout(120)
@pytest.mark.parametrize("devices", [1, 2])
def test_sigterm_saves_and_says_that_the_run_is_not_done(tmp_path, devices):
    options = *table(tmp_path, overlapping()), "data.global_batch_size=12"
    with running(
        tmp_path, *options, f"trainer.devices={devices}", "trainer.accelerator=cpu"
    ) as job:
        time.sleep(0.2)
        job.terminate()
        assert job.wait(60) == 143
    assert not (tmp_path / "metrics.json").exists()
    steps = torch.load(tmp_path / "checkpoints/last.ckpt")["global_step"]
    assert steps > 350  # More than the epoch that was saved before.


def test_an_awkward_path_and_piped_output(tmp_path):
    overlapping(600).rename(columns={"outcome": "größe"}).to_csv(tmp_path / "year=2024 (1).csv")
    options = "data=table", "data.path=year=2024 (1).csv", "data.label=größe", "hydra.run.dir=é"
    output = run(ROOT / "train.py", *options, "trainer.max_epochs=2", cwd=tmp_path)
    assert "it/s" not in output
    assert "best by val/average_precision" in output
    assert json.loads((tmp_path / "é/metrics.json").read_text())["world_size"] == 1
    saved = sorted(path.name for path in (tmp_path / "é/.hydra").iterdir())
    assert saved == ["config.yaml", "hydra.yaml", "overrides.yaml"]


class StopsTheTest(Callback):
    def on_test_batch_end(self, *_, **__):
        signal.raise_signal(signal.SIGTERM)


def test_sigterm_after_the_fit_keeps_the_last_weights(tmp_path):
    trained(tmp_path / "whole", *GETS_WORSE)
    stop = "+callbacks.stop._target_=tests.app.test_folder.StopsTheTest", "data.eval_batch_size=9"
    with pytest.raises(SystemExit, match="143"):
        trained(tmp_path / "stopped", *GETS_WORSE, *stop)
    torch.testing.assert_close(weights(tmp_path / "stopped"), weights(tmp_path / "whole"))

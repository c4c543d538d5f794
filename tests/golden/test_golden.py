"""What earlier releases stored still opens, and is followed by the same batches."""

import contextlib
import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from lightning_sampling.app.predict import predict
from tests.app.helpers import trained, weights
from tests.golden import cases

STORED = Path(__file__).parent / "format_1"
SAMPLERS = torch.load(STORED / "samplers.pt", weights_only=True)
MANUAL = dict(
    re.findall(
        r"^# (\S+\.md)\n(.*?)(?=^# \S+\.md\n|\Z)", (STORED / "manual.txt").read_text(), re.S | re.M
    )
)

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when", "ignore:The dirpath has")


@pytest.mark.parametrize(("name", "world"), cases.SAMPLER_CASES)
def test_a_stored_state_is_followed_by_the_same_batches(name, world):
    stored, ranks = SAMPLERS[f"{name} on {world}"], cases.ranks_of(name, world)
    for sampler in ranks:
        sampler.load_state_dict(stored["state"])
    assert list(cases.steps_of(name, ranks, passes=2)) == stored["after"].tolist()


@pytest.mark.parametrize(("name", "world"), cases.SAMPLER_CASES)
def test_a_new_run_draws_the_stored_batches(name, world):
    stored = SAMPLERS[f"{name} on {world}"]
    drawn = list(cases.steps_of(name, cases.ranks_of(name, world), passes=3))
    assert drawn == stored["before"].tolist() + stored["after"].tolist()


@pytest.mark.parametrize("path", sorted(STORED.glob("fits/*.ckpt")), ids=lambda path: path.stem)
def test_a_trainer_checkpoint_ends_as_its_unbroken_run(path):
    name, done, _ = path.stem.split("-")
    unbroken = json.loads((path.parent / "unbroken.json").read_text())[name]
    resumed = cases.fit(name, ckpt_path=path)
    assert resumed["batches"] == unbroken["batches"][int(done) :]
    assert resumed["drawn"] == unbroken["drawn"]
    assert resumed["weight"] == pytest.approx(unbroken["weight"])


@pytest.fixture
def runs(tmp_path, monkeypatch):
    shutil.copytree(STORED / "runs", tmp_path / "runs")
    monkeypatch.chdir(tmp_path / "runs" / "inputs")
    return tmp_path / "runs"


def cells(path):
    with path.open() as file:
        rows = list(csv.reader(file))
    return [row[:2] for row in rows], [float(cell) for row in rows[1:] for cell in row[2:]]


@pytest.mark.parametrize("name", cases.RUNS)
def test_a_stored_run_predicts_the_same(runs, name):
    predict(str(runs / name / "checkpoints/best.ckpt"), cases.RUNS[name][1], "scored.csv")
    (texts, chances), expected = cells(Path("scored.csv")), cells(runs / f"{name}.csv")
    assert texts == expected[0]
    assert chances == pytest.approx(expected[1], abs=1e-5)


@pytest.mark.parametrize("name", cases.RUNS)
def test_a_stored_run_trains_on_to_the_same_weights(runs, name):
    trained(runs / name, *cases.RUNS[name][0].split(), epochs=4)
    ours, expected = weights(runs / name), torch.load(runs / f"{name}.pt")
    for key in (key for key in expected if not key.startswith("calibration")):
        torch.testing.assert_close(ours[key], expected[key])


@pytest.mark.parametrize("page", MANUAL)
def test_the_released_manuals_python_still_runs(runs, page):
    with contextlib.redirect_stdout(io.StringIO()):
        exec(MANUAL[page], names := {})
    assert names.keys() & {"data", "sampler", "labels"}

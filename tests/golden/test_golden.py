"""What earlier releases stored still opens, and is followed by the same batches."""

import contextlib
import csv
import io
import json
import re
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch

from lightning_sampling.app.predict import predict
from lightning_sampling.errors import SamplingError
from tests.app.helpers import rows_of, trained, weights
from tests.golden import cases, options

FORMATS = sorted(Path(__file__).parent.glob("format_*"))
MANUAL = dict(
    re.findall(
        r"^# (\S+\.md)\n(.*?)(?=^# \S+\.md\n|\Z)",
        (FORMATS[0] / "manual.txt").read_text(),
        re.S | re.M,
    )
)

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when", "ignore:The dirpath has")


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def stored(request):
    return request.param


@cache
def load(path):
    return torch.load(path, weights_only=True)


@pytest.mark.parametrize(("name", "world"), cases.SAMPLER_CASES)
def test_a_stored_state_is_followed_by_the_same_batches(stored, name, world, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "9")
    case, ranks = load(stored / "samplers.pt")[f"{name} on {world}"], cases.ranks_of(name, world)
    for sampler in ranks:
        sampler.load_state_dict(case["state"])
    again = cases.ranks_of(name, world)  # What it keeps from that run survives another resume.
    for sampler in again:
        sampler.load_state_dict(ranks[0].state_dict())
    for resumed in (ranks, again):
        assert list(cases.steps_of(name, resumed, passes=2)) == case["after"].tolist()


@pytest.mark.parametrize(("name", "world"), cases.SAMPLER_CASES)
def test_a_new_run_draws_the_batches_of_the_latest_format(name, world):
    case = load(FORMATS[-1] / "samplers.pt")[f"{name} on {world}"]
    drawn = list(cases.steps_of(name, cases.ranks_of(name, world), passes=3))
    assert drawn == case["before"].tolist() + case["after"].tolist()


@pytest.mark.parametrize("name", options.SAMPLERS)
@pytest.mark.parametrize("folder", FORMATS[1:], ids=lambda path: path.name)
def test_stored_options_are_followed_by_the_same_batches(folder, name):
    case, sampler = load(folder / "options.pt")[name], options.SAMPLERS[name]()
    sampler.load_state_dict(case["state"])
    assert list(options.batches_of(sampler, passes=2)) == case["after"]
    assert options.run(name)["before"] == load(FORMATS[-1] / "options.pt")[name]["before"]


@pytest.mark.parametrize("name", cases.LOADERS)
def test_a_stored_loader_keeps_its_reading_of_the_labels(stored, name):
    case, loader = load(stored / "loaders.pt")[name], cases.LOADERS[name]()
    loader.load_state_dict(case["state"])
    assert cases.rows_of([*loader, *loader]) == case["after"]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*/fits/*.ckpt")), ids=lambda path: path.stem
)
@pytest.mark.parametrize("reload", [0, 1])
def test_a_trainer_checkpoint_ends_as_its_unbroken_run(path, reload):
    name, done, _ = path.stem.split("-")
    unbroken = json.loads((path.parent / "unbroken.json").read_text())[name]
    resumed = cases.fit(name, ckpt_path=path, reload_dataloaders_every_n_epochs=reload)
    assert resumed["batches"] == unbroken["batches"][int(done) :]
    assert resumed["drawn"] == unbroken["drawn"]
    assert resumed["weight"] == pytest.approx(unbroken["weight"])


@pytest.fixture
def runs(stored, tmp_path, monkeypatch):
    shutil.copytree(stored / "runs", tmp_path / "runs")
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


def test_only_a_stored_run_keeps_the_first_priority_preset(runs):
    command = cases.RUNS["table"][0].split()
    trained(runs / "new", *command, "sampler.combine=add", epochs=1)
    with pytest.raises(SamplingError, match="combine is multiply here but add"):
        trained(runs / "new", *command, epochs=2)


@pytest.mark.parametrize("page", MANUAL)
def test_the_released_manuals_python_still_runs(tmp_path, monkeypatch, page):
    shutil.copy(FORMATS[0] / "runs/inputs/claims.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    with contextlib.redirect_stdout(io.StringIO()):
        exec(MANUAL[page], names := {})
    assert names.keys() & {"data", "sampler", "labels"}


@pytest.mark.parametrize("name", ["table", "images"])
def test_a_stored_run_keeps_its_split_and_rule_through_several_resumes(runs, name):
    def tested():
        return [next(iter(row.values())) for row in rows_of(runs / name / "predictions.csv")]

    before, stored = tested(), json.loads((runs / name / "metrics.json").read_text())
    for epochs in (3, 4):
        metrics = trained(runs / name, *cases.RUNS[name][0].split(), epochs=epochs)
        assert tested() == before
        assert ("test/threshold" in metrics) == ("test/threshold" in stored)

import json

import pytest

from tests.app.helpers import rows_of
from tests.helpers import ROOT, run


def test_help_imports_no_torch():
    output = run("-X", "importtime", ROOT / "train.py", "--help")
    assert "sampler=priority" in output
    assert " torch\n" not in output


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampler=ratio sampler.ratio=-1", "Error: ratio=-1 is not valid"),
        ("data=table", "Error: data.path is required"),
        (f"data=table data.label=y data.path={ROOT}/docs/example.png", "Set data.encoding=cp1252"),
        (
            "trainer.devices=2 trainer.accelerator=cpu data.global_batch_size=7",
            "Error: global_batch_size=7 cannot be split over 2",
        ),
    ],
)
def test_bad_input_is_a_message(tmp_path, override, message):
    output = run(ROOT / "train.py", *override.split(), cwd=tmp_path, check=False)
    assert message in output
    assert "Traceback" not in output


def test_a_sweep_over_ratios_and_devices(tmp_path):
    swept = "sampler=ratio sampler.ratio=1,3 trainer.devices=2,1 trainer.max_epochs=2"
    output = run(ROOT / "train.py", "-m", *swept.split(), "trainer.accelerator=cpu", cwd=tmp_path)
    assert "The best by val/balanced_accuracy is sampler.ratio=" in output
    [sweep] = tmp_path.glob("*/*/*")
    for job, (ratio, devices) in enumerate([(1, 2), (1, 1), (3, 2), (3, 1)]):
        metrics = json.loads((sweep / str(job) / "metrics.json").read_text())
        assert (metrics["world_size"], metrics["train/samples"]) == (devices, 2 * 7 * 48)
        assert float(rows_of(sweep / str(job) / "classes.csv")[0]["share drawn"]) == ratio / (
            ratio + 1
        )
    assert [row["sampler.ratio"] for row in rows_of(sweep / "sweep.csv")] == ["1", "1", "3", "3"]
    assert (sweep / "sweep.png").exists()


def test_the_multilabel_example_on_two_processes(tmp_path):
    options = "experiment=multilabel trainer.devices=2 trainer.accelerator=cpu"
    run(ROOT / "train.py", *options.split(), f"hydra.run.dir={tmp_path}")
    assert json.loads((tmp_path / "metrics.json").read_text())["test/mean_average_precision"] > 0.7


def test_a_two_class_sweep_goes_by_average_precision(tmp_path):
    swept = "data=digits_binary sampler=ratio sampler.ratio=1,9 trainer.max_epochs=2"
    output = run(ROOT / "train.py", "-m", *swept.split(), "hydra.sweep.dir=.", cwd=tmp_path)
    best = max(rows_of(tmp_path / "sweep.csv"), key=lambda row: row["val/average_precision mean"])
    assert f"best by val/average_precision is sampler.ratio={best['sampler.ratio']}." in output

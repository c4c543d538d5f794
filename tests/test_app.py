"""The Hydra application. Most runs are in this process; a few use the real command line."""

import csv
import json

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from PIL import Image
from sklearn.metrics import (
    average_precision_score,
    balanced_accuracy_score,
    f1_score,
    roc_auc_score,
)

import lightning_sampling as ls
from lightning_sampling.app.checkpoints import AtomicCheckpointIO
from lightning_sampling.app.main import CONFIG_DIR
from lightning_sampling.app.predict import predict
from lightning_sampling.app.train import train
from tests import kill_and_restart
from tests.helpers import ROOT, run
from tests.test_images import write_images
from tests.test_tables import claims


def trained(folder, *overrides, epochs=3):
    quiet = [f"output_dir={folder}", f"trainer.max_epochs={epochs}", "trainer.accelerator=cpu"]
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        score = train(compose("train", [*quiet, *overrides]))
    metrics = json.loads((folder / "metrics.json").read_text())
    assert score in metrics.values()
    return metrics


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


@pytest.mark.parametrize(
    "override",
    [
        *(f"sampler={path.stem}" for path in sorted((CONFIG_DIR / "sampler").iterdir())),
        "model=cnn data.batch_size=16",
        "sampler=priority sampler.source=validation sampler.signal=entropy",
        "sampler=sqrt model.loss=logit_adjusted model.decision=natural",
        "sampler=balanced model.loss=importance_weighted model.decision=balanced",
        "logger=tensorboard trainer.precision=bf16-mixed +trainer.gradient_clip_val=1",
        "trainer.enable_progress_bar=false",
        "model=classifier model.net._target_=lightning_sampling.app.nets.MLP",
    ],
)
def test_presets_learn_and_report(tmp_path, override):
    assert trained(tmp_path, *override.split(), epochs=6)["test/balanced_accuracy"] > 0.2
    assert sum(
        float(row["share drawn"]) for row in rows_of(tmp_path / "classes.csv")
    ) == pytest.approx(1, abs=1e-4)
    assert (tmp_path / "sampling.png").stat().st_size > 10_000


def test_priority_beats_natural_sampling(tmp_path):
    scores = [
        trained(tmp_path / name, f"sampler={name}", epochs=30)["test/balanced_accuracy"]
        for name in ("priority", "shuffle")
    ]
    assert scores[0] > max(scores[1], 0.8)


def test_seed_zero_is_a_seed(tmp_path):
    first, again, other = (
        trained(tmp_path / str(at), f"seed={seed}") for at, seed in enumerate([0, 0, 1])
    )
    assert first == again != other


def test_the_second_stage_trains_a_new_head_alone(tmp_path):
    trained(tmp_path / "both", "experiment=crt", "model=cnn", epochs=4)
    trained(
        tmp_path / "first",
        "experiment=crt",
        "model=cnn",
        "+callbacks.stop._target_=tests.test_app.StopAfterTwo",
        epochs=4,
    )
    both, first = weights(tmp_path / "both"), weights(tmp_path / "first")
    assert [
        name for name in both if name.startswith("net") and not torch.equal(both[name], first[name])
    ] == ["net.10.weight", "net.10.bias"]


class StopAfterTwo(ls.SamplingMonitor):
    def on_train_epoch_end(self, trainer, model):
        trainer.should_stop = trainer.current_epoch == 1


def test_weights_alone_start_another_run(tmp_path):
    before = trained(tmp_path / "a", epochs=10)["test/accuracy"]
    after = trained(
        tmp_path / "b",
        "sampler=ratio",
        "model.lr=1e-9",
        f"weights={tmp_path}/a/checkpoints/best.ckpt",
        epochs=1,
    )
    assert after["test/accuracy"] == pytest.approx(before)


def test_a_table_from_file_to_predictions(tmp_path):
    frame = claims(1500).replace({"fraud": "=1+1", "honest": "$x^$"})
    frame["claim"] = "@" + frame["claim"]
    frame.to_csv(tmp_path / "claims.csv", index=False)
    table = [
        "data=table",
        f"data.path={tmp_path}/claims.csv",
        "data.label=outcome",
        "data.id=claim",
    ]
    metrics = trained(tmp_path, *table, "sampler=ratio", epochs=10)
    assert metrics["test/mean_probability"] == pytest.approx(
        metrics["test/positive_rate"], rel=0.25
    )

    frame[::-1].drop(columns="outcome").to_csv(
        tmp_path / "new.csv", index=False, sep=";", decimal=","
    )
    run(
        ROOT / "predict.py",
        tmp_path / "checkpoints/best.ckpt",
        tmp_path / "new.csv",
        "-o",
        tmp_path / "out.csv",
    )
    predicted = {row["claim"]: row for row in rows_of(tmp_path / "out.csv")}
    assert list(predicted) == ["'" + claim for claim in frame["claim"][::-1]]
    held_out = rows_of(tmp_path / "predictions.csv")
    truth = [row["label"] == "'=1+1" for row in held_out]
    guess = [predicted[row["claim"]]["predicted"] == "'=1+1" for row in held_out]
    chance = [float(predicted[row["claim"]]["probability_=1+1"]) for row in held_out]
    assert metrics["test/balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, guess))
    assert metrics["test/macro_f1"] == pytest.approx(f1_score(truth, guess, average="macro"))
    assert metrics["test/auroc"] == pytest.approx(roc_auc_score(truth, chance), abs=1e-3)
    assert metrics["test/average_precision"] == pytest.approx(
        average_precision_score(truth, chance), abs=1e-3
    )


def test_images_from_folder_to_predictions(tmp_path):
    images = write_images(tmp_path, (40, 10)) / "images"
    trained(
        tmp_path,
        "data=images",
        f"data.path={images}",
        "data.transform.size=8",
        "data.batch_size=8",
        "sampler=balanced",
    )
    predict(str(tmp_path / "checkpoints/last.ckpt"), str(images), str(tmp_path / "out.csv"))
    assert [row["file"][:3] == row["predicted"] for row in rows_of(tmp_path / "out.csv")] == [
        True
    ] * 50


def test_arrays_and_an_untrusted_checkpoint(tmp_path):
    features, checkpoint = tmp_path / "x.npy", tmp_path / "checkpoints/last.ckpt"
    np.save(features, np.arange(100.0)[:, None] // 80 * 4 - 2)
    np.save(tmp_path / "y.npy", np.array(["low"] * 80 + ["high"] * 20))
    trained(
        tmp_path,
        "data=arrays",
        f"data.dataset.features={features}",
        f"data.dataset.labels={tmp_path}/y.npy",
        epochs=9,
    )
    predict(str(checkpoint), str(features), str(tmp_path / "out.csv"))
    assert [row["predicted"] for row in rows_of(tmp_path / "out.csv")] == ["low"] * 80 + [
        "high"
    ] * 20

    tampered = torch.load(checkpoint, weights_only=True)
    tampered["hyper_parameters"]["net"] = {"_target_": "builtins.print"}
    torch.save(tampered, checkpoint)
    with pytest.raises(ls.SamplingError, match="--trust"):
        predict(str(checkpoint), str(features), str(tmp_path / "out.csv"))


def test_a_failed_save_keeps_the_previous_checkpoint(tmp_path):
    AtomicCheckpointIO().save_checkpoint({"step": 1}, tmp_path / "last.ckpt")
    with pytest.raises(TypeError):
        AtomicCheckpointIO().save_checkpoint(
            {"step": (step for step in [2])}, tmp_path / "last.ckpt"
        )
    assert torch.load(tmp_path / "last.ckpt") == {"step": 1}


def test_help_imports_no_torch():
    output = run("-X", "importtime", ROOT / "train.py", "--help")
    assert "sampler=priority" in output
    assert " torch\n" not in output


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampler=ratio sampler.ratio=-1", "Error: ratio=-1 is not valid"),
        ("data=table", "Error: data.path is required"),
        (
            "trainer.devices=2 data.global_batch_size=7",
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
    run(ROOT / "train.py", "-m", *swept.split(), cwd=tmp_path)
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
    run(
        ROOT / "train.py", "experiment=multilabel", "trainer.devices=2", f"hydra.run.dir={tmp_path}"
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["test/mean_average_precision"] > 0.7


def test_killed_and_restarted_gives_the_same_weights(tmp_path):
    first, second = kill_and_restart.main(tmp_path, kills=2)
    assert 0 < first < second < 12 * 7


def test_settings_that_would_be_ignored_are_refused(tmp_path):
    trained(tmp_path)
    with pytest.raises(ls.SamplingError, match=r"model\.lr is 0\.1 here but 0\.003"):
        trained(tmp_path, "model.lr=0.1")
    with pytest.raises(ls.SamplingError, match="Nothing reads the setting 'epochs'"):
        trained(tmp_path, "+epochs=2")
    assert trained(tmp_path, "data.num_workers=1", epochs=4)["train/samples"] == 4 * 7 * 48


@pytest.mark.parametrize("recipe", ["sampler=priority", "experiment=crt"])
def test_schedules_end_at_max_steps(tmp_path, recipe):
    by_steps = trained(tmp_path / "steps", recipe, "trainer.max_steps=35", epochs=30)
    assert by_steps == trained(tmp_path / "epochs", recipe, epochs=5)


def test_an_error_as_the_monitor_keeps_its_lowest(tmp_path):
    metrics = trained(tmp_path, "monitor=val/calibration_error", epochs=6)
    [log] = tmp_path.glob("logs/**/metrics.csv")
    errors = [float(error) for row in rows_of(log) if (error := row["val/calibration_error"])]
    assert metrics["val/calibration_error"] == pytest.approx(min(errors))


def arrays(folder, features, labels):
    np.save(folder / "x.npy", features)
    np.save(folder / "y.npy", labels)
    return (
        "data=arrays",
        f"data.dataset.features={folder}/x.npy",
        f"data.dataset.labels={folder}/y.npy",
    )


def test_array_labels_may_be_any_numbers_in_a_column(tmp_path):
    labels = 1 + (np.arange(100)[:, None] > 70)
    assert trained(tmp_path, *arrays(tmp_path, labels - 1.5, labels))["test/auroc"] == 1
    assert [row["class"] for row in rows_of(tmp_path / "classes.csv")] == ["1", "2"]


def test_a_nan_among_the_inputs_gives_no_scores(tmp_path):
    features = np.where(np.arange(100) % 10, 1, np.nan)[:, None]
    with pytest.raises(ls.SamplingError, match="inputs hold NaN"):
        trained(tmp_path, *arrays(tmp_path, features, np.arange(100) % 2))


def test_a_run_resumes_on_moved_files_but_not_on_other_contents(tmp_path):
    features, labels = np.arange(100.0)[:, None], np.arange(100) % 2
    trained(tmp_path, *arrays(tmp_path, features, labels))
    (moved := tmp_path / "moved").mkdir()
    assert trained(tmp_path, *arrays(moved, features, labels), epochs=4)["train/samples"] == 4 * 48
    with pytest.raises(ls.SamplingError, match="features is a file with checksum"):
        trained(tmp_path, *arrays(tmp_path, -features, labels))


def test_a_run_does_not_resume_on_other_images(tmp_path):
    images = write_images(tmp_path) / "images"
    options = "data=images", f"data.path={images}", "data.transform.size=4", "data.batch_size=4"
    trained(tmp_path, *options, epochs=1)
    for path in images.glob("dog/*.png"):
        Image.new("L", (5, 5)).save(path)
    with pytest.raises(ls.SamplingError, match="the images is checksum"):
        trained(tmp_path, *options)


def test_a_small_perfect_validation_set_gives_the_latest_weights_and_no_certainty(tmp_path, capsys):
    labels = np.arange(100) % 2
    trained(tmp_path, *arrays(tmp_path, labels[:, None] - 0.5, labels), epochs=8)
    assert "from epoch 7" in capsys.readouterr().out
    for row in rows_of(tmp_path / "predictions.csv"):
        assert 0.8 < float(row[f"probability_{row['label']}"]) < 0.95

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_sampling as ls
from lightning_sampling.app.main import CONFIG_DIR
from lightning_sampling.app.predict import predict
from tests.app.helpers import arrays, overlapping, rows_of, table, trained, weights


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
        "+callbacks.stop._target_=tests.app.test_train.StopAfterTwo",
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


@pytest.mark.parametrize("recipe", ["sampler=priority", "experiment=crt"])
def test_schedules_end_at_max_steps(tmp_path, recipe):
    by_steps = trained(tmp_path / "steps", recipe, "trainer.max_steps=35", epochs=30)
    assert by_steps == trained(tmp_path / "epochs", recipe, epochs=5)


def test_array_labels_may_be_any_numbers_in_a_column(tmp_path):
    labels = 1 + (np.arange(100)[:, None] > 70)
    assert trained(tmp_path, *arrays(tmp_path, labels - 1.5, labels))["test/auroc"] == 1
    assert [row["class"] for row in rows_of(tmp_path / "classes.csv")] == ["1", "2"]


def test_a_nan_among_the_inputs_gives_no_scores(tmp_path):
    features = np.where(np.arange(100) % 10, 1, np.nan)[:, None]
    with pytest.raises(ls.SamplingError, match="inputs hold NaN"):
        trained(tmp_path, *arrays(tmp_path, features, np.arange(100) % 2))


def test_a_small_perfect_validation_set_gives_the_latest_weights_and_no_certainty(tmp_path, capsys):
    labels = np.arange(100) % 2
    trained(tmp_path, *arrays(tmp_path, labels[:, None] - 0.5, labels), epochs=8)
    assert "from epoch 7" in capsys.readouterr().out
    for row in rows_of(tmp_path / "predictions.csv"):
        assert 0.8 < float(row[f"probability_{row['label']}"]) < 0.95


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_true_precisions_train_and_predict(tmp_path, precision):
    options = *table(tmp_path, overlapping()), "sampler=priority", f"trainer.precision={precision}"
    assert trained(tmp_path, *options)["test/auroc"] > 0.88
    predict(*(str(tmp_path / name) for name in ("checkpoints/best.ckpt", "table.csv", "out.csv")))
    assert pd.read_csv(tmp_path / "out.csv").probability_1.mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("leak", ["counter", "copies", "patients"])
def test_noise_scores_as_noise(tmp_path, leak):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 20))).assign(outcome=np.arange(600) // 400)
    if leak == "counter":
        frame = frame.assign(number=range(600))
    else:
        frame = pd.concat([frame] * 4).assign(patient=[f"p{row % 600}x" for row in range(2400)])
    if leak == "patients":
        frame[0] += random.normal(size=2400) / 100
    hidden = {"counter": [], "copies": ["data.ignore=patient"], "patients": ["data.id=patient"]}
    metrics = trained(tmp_path, *table(tmp_path, frame), *hidden[leak], epochs=30)
    assert metrics["test/balanced_accuracy"] < 0.62


def test_weights_bring_their_preprocessing(tmp_path):
    frame, start = overlapping(), f"weights={tmp_path}/a/checkpoints/best.ckpt"
    before = trained(tmp_path / "a", *table(tmp_path, frame))
    reordered = table(tmp_path, frame.iloc[:, ::-1])
    after = trained(tmp_path / "b", *reordered, start, "model.lr=1e-9", epochs=1)
    assert after["test/auroc"] == pytest.approx(before["test/auroc"])
    with pytest.raises(ls.SamplingError, match="has 'x' among its features"):
        trained(tmp_path / "c", *reordered, start, "data.ignore=x")


@pytest.mark.parametrize(("last_positive", "has_val"), [(4000, False), (5000, True)])
def test_a_set_without_positives_gets_no_score(tmp_path, capsys, last_positive, has_val):
    frame = overlapping().assign(t=range(6000))
    frame.loc[last_positive:, "outcome"] = 0
    metrics = trained(tmp_path, *table(tmp_path, frame), "data.time=t")
    assert metrics["test/balanced_accuracy"] is metrics["test/accuracy"] is None
    assert (metrics["val/average_precision"] is not None) == has_val
    assert "none of the test rows is '1'" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options",
    [
        "sampler=ratio sampler.within=patient",
        "sampler=priority sampler.within=[Site,patient] sampler.within_power=0.5",
        "sampler=sqrt sampler.bucket_by=days sampler.max_tokens=2000",
    ],
)
def test_options_that_combine_have_keys(tmp_path, options):
    rows = np.arange(6000)
    columns = {"patient": rows // 60, "site": np.where(rows % 3, "a", "b"), "days": 1 + rows % 29}
    data = *table(tmp_path, overlapping().assign(**columns)), "data.group=patient"
    assert trained(tmp_path, *data, *options.split())["test/auroc"] > 0.85


def test_stages_have_a_key(tmp_path):
    stages = "sampler.ratio={_target_:lightning_sampling.Stages,stages:{0:3,0.5:1}}"
    trained(tmp_path, "sampler=ratio", stages, epochs=2)
    assert float(rows_of(tmp_path / "classes.csv")[0]["share drawn"]) == 0.625

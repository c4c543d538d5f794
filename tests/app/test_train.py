import numpy as np
import pytest
import torch

import lightning_sampling as ls
from lightning_sampling.app.main import CONFIG_DIR
from tests.app.helpers import arrays, rows_of, trained, weights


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

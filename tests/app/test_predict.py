import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import (
    average_precision_score,
    balanced_accuracy_score,
    f1_score,
    roc_auc_score,
)

import lightning_sampling as ls
from lightning_sampling.app.predict import predict
from tests.app.helpers import overlapping, rows_of, table, trained
from tests.data.images.helpers import write_images
from tests.data.tables.helpers import claims
from tests.helpers import ROOT, run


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
        predict(str(checkpoint), str(features), str(tmp_path / "other.csv"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    trained(folder, *table(folder, overlapping()))
    return str(folder / "checkpoints/best.ckpt"), str(folder / "table.csv")


def test_an_output_is_replaced_only_by_force(stored, tmp_path):
    (output := tmp_path / "notes.csv").write_text("mine")
    with pytest.raises(ls.SamplingError, match="add --force"):
        predict(*stored, str(output))
    assert output.read_text() == "mine"
    predict(*stored, str(output), force=True)
    predict(*stored, str(tmp_path / "out.parquet"))
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"),
        pd.read_csv(output, dtype={"predicted": str}),
        check_dtype=False,
    )


def test_a_labelled_file_is_scored(stored, tmp_path, capsys):
    frame = overlapping(500, seed=1)
    frame.assign(outcome=frame.outcome.where(frame.index >= 20)).to_csv(new := tmp_path / "new.csv")
    predict(stored[0], str(new), str(tmp_path / "out.csv"))
    chances = pd.read_csv(tmp_path / "out.csv").probability_1
    expected = average_precision_score(frame.outcome[20:], chances[20:])
    printed = capsys.readouterr().out
    assert re.search(rf"average precision +{expected:.4f} \(", printed)
    assert "20 row(s) have no label" in printed


def test_a_hub_model_needs_trust(stored, tmp_path):
    checkpoint = torch.load(stored[0])
    net = {"_target_": "lightning_sampling.app.nets.PretrainedNet", "name": "someone/else"}
    checkpoint["hyper_parameters"]["net"] = net
    torch.save(checkpoint, tmp_path / "hub.ckpt")
    with pytest.raises(ls.SamplingError, match=r"someone/else.*--trust"):
        predict(str(tmp_path / "hub.ckpt"), stored[1], str(tmp_path / "out.csv"))

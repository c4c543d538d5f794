import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score

from lightning_sampling.app.predict import predict
from tests.app.helpers import table, trained
from tests.helpers import ROOT, run

NAMES = np.array(["Effusion", "Hernia", "Mass"])


def findings(rows):
    random = np.random.default_rng(0)
    has = random.random((rows, 3)) < [0.5, 0.15, 0.08]
    frame = pd.DataFrame(random.normal(size=(rows, 3)) + 3 * has, columns=list("abc"))
    return frame.assign(y=["|".join(NAMES[row]) for row in has]), has


@pytest.mark.parametrize("sampler", ["shuffle", "repeat_factor", "cbgs"])
def test_a_table_from_joined_labels_to_predictions(tmp_path, sampler, capsys):
    frame, has = findings(3000)
    options = *table(tmp_path, frame, "y"), "data.label_separator='|'", f"sampler={sampler}"
    metrics = trained(tmp_path, *options, epochs=8)
    test = pd.read_csv(tmp_path / "predictions.csv", keep_default_na=False)
    chances = test[[f"probability_{name}" for name in NAMES]]
    expected = average_precision_score(has[test.row - 1], chances)
    assert metrics["test/average_precision"] == pytest.approx(expected, abs=1e-4)
    assert expected > 0.8
    assert chances.mean().tolist() == pytest.approx(has.mean(0), abs=0.04)
    assert test.label.tolist() == frame.y[test.row - 1].tolist()
    assert pd.read_csv(tmp_path / "classes.csv")["share drawn"].sum() == pytest.approx(1, abs=1e-4)

    predict(*(str(tmp_path / name) for name in ("checkpoints/best.ckpt", "table.csv", "out.csv")))
    again = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert again.predicted[test.row - 1].tolist() == test.predicted.tolist()
    assert "3,000 labelled rows" in capsys.readouterr().out


def test_an_image_table_with_a_column_a_label_on_two_processes(tmp_path):
    frame, has = findings(300)
    for row, colour in enumerate((frame[list("abc")].to_numpy() * 10 + 60 + 99 * has).astype(int)):
        Image.new("RGB", (4, 4), tuple(colour)).save(tmp_path / f"{row}.png")
    labels = pd.DataFrame(has * 1, columns=NAMES)
    labels.assign(file=range(300), patient=np.arange(300) // 3).to_csv(
        tmp_path / "t.csv", index=False
    )
    options = (
        "data=images data.path=t.csv data.label=[Effusion,Hernia,Mass] data.group=patient "
        "data.transform.size=2 sampler=repeat_factor trainer.devices=2 trainer.accelerator=cpu "
        "trainer.max_epochs=8 hydra.run.dir=run"
    )
    run(ROOT / "train.py", *options.split(), cwd=tmp_path)
    assert pd.read_csv(tmp_path / "run/classes.csv")["average precision"].min() > 0.9

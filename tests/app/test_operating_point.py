import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from sklearn.metrics import precision_score, recall_score

import lightning_sampling as ls
from lightning_sampling.app.operating_point import Curve, Target
from lightning_sampling.app.predict import predict
from lightning_sampling.app.scores import Evaluated, score, two_class_details
from tests.app.helpers import overlapping, table, trained


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=30), st.floats(0.05, 1))
def test_no_other_threshold_serves_the_aim_better(samples, aim):
    levels, truth = map(torch.tensor, zip(*samples, (3, True), (5, False), strict=True))
    chances = levels / 12

    def counts(threshold):
        return int((chances >= threshold)[truth].sum()), int((chances >= threshold)[~truth].sum())

    def chosen(**aims):
        return counts(Target(**aims).threshold(Curve.of(chances, truth), 0.5))

    every = [counts(threshold) for threshold in [*chances.tolist(), math.inf]]
    positives, negatives = counts(0)
    for (hits, alarms), cost in ((chosen(), negatives / positives), (chosen(miss_cost=aim), aim)):
        assert cost * hits - alarms == pytest.approx(max(cost * h - a for h, a in every))
    assert chosen(recall=aim) == min(point for point in every if point[0] / positives >= aim)
    if precise := [(h, -a) for h, a in every if h and h / (h + a) >= aim]:
        hits, alarms = chosen(precision=aim)
        assert (hits, -alarms) == max(precise)


def test_too_few_positives_are_called_so():
    def doubt(positives, **aims):
        truth = torch.arange(200) < positives
        return Target(**aims).doubt(Curve.of(truth * 0.8, truth))

    assert "59 validation positives, too few; 60 would do" in doubt(59, recall=0.95)
    assert doubt(60, recall=0.95) is None
    assert "lacks positives" in doubt(0)
    flat = Curve.of(torch.ones(4) / 2, torch.arange(4) < 1)
    assert "none reaches it; the best has 25.0%" in Target(precision=0.9).doubt(flat)


def test_intervals_cover_the_true_scores():
    generator = torch.Generator().manual_seed(0)

    def scores_of(rows):
        labels = (torch.rand(rows, generator=generator) < 0.1).long()
        chance = (torch.randn(rows, generator=generator) + 2 * labels - 1).sigmoid()
        results = Evaluated(torch.stack([1 - chance, chance], 1), (chance > 0.5).long(), labels)
        scores = score(results, torch.tensor([9, 1]))
        return scores | two_class_details(results, scores, 1)

    truth, trials = scores_of(400_000), pd.DataFrame(scores_of(400) for _ in range(300))
    for name in ("average_precision", "auroc", "balanced_accuracy", "precision", "recall"):
        covers = (trials[f"{name}_low"] <= truth[name]) & (truth[name] <= trials[f"{name}_high"])
        assert covers.mean() > 0.91, name


def test_an_aim_is_met_stored_and_can_be_changed(tmp_path):
    data = table(tmp_path, overlapping())
    metrics = trained(tmp_path, *data, "sampler=ratio", "threshold.precision=0.8")
    val, test = (pd.read_csv(tmp_path / f"{split}predictions.csv") for split in ("val_", ""))
    assert 0.8 <= precision_score(val.label, val.predicted) < 0.84
    assert metrics["test/precision"] == pytest.approx(precision_score(test.label, test.predicted))
    assert metrics["test/false_positives"] == (test.predicted > test.label).sum()
    assert np.array_equal(test.predicted, test.probability_1 >= metrics["test/threshold"])
    assert (tmp_path / "precision_recall.png").stat().st_size > 10_000

    def predicted(rows, **aims):
        paths = (str(tmp_path / name) for name in ("checkpoints/best.ckpt", "table.csv", "o.csv"))
        predict(*paths, force=True, target=Target(**aims))
        return pd.read_csv(tmp_path / "o.csv").predicted[rows.row - 1].tolist()

    assert predicted(test) == test.predicted.tolist()
    for_recall = predicted(val, recall=0.95)
    assert 0.95 <= recall_score(val.label, for_recall) < 0.97
    assert not any(predicted(val, value=1))
    trained(tmp_path, *data, "sampler=ratio", "threshold.recall=0.95")  # It trains no further.
    assert predicted(val) == for_recall
    assert trained(tmp_path, *data, "sampler=ratio", epochs=4)["val/recall"] >= 0.95


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("threshold.recall=0.9", "needs two classes, not 10"),
        ("threshold.recall=95", "from 0 to 1"),
        ("threshold.recall=0.9 threshold.miss_cost=3", "one aim"),
        ("threshold.recall=0.9 model.decision=natural", "has no threshold"),
    ],
)
def test_an_aim_that_cannot_apply_is_refused(tmp_path, overrides, message):
    with pytest.raises(ls.SamplingError, match=message):
        trained(tmp_path, *overrides.split())

import csv

import numpy as np
import pytest
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SaveEverywhere,
    data_module,
    fit,
)
from tests.integrations.lightning.learner import ListLogger


def test_the_monitor_counts_exactly_across_a_resume_and_reaches_loggers(tmp_path):
    monitor, saver = ls.SamplingMonitor(), SaveEverywhere(tmp_path, ["batch_end"])
    loggers = [CSVLogger(tmp_path, name="csv"), TensorBoardLogger(tmp_path, name="board")]
    batches = fit(data_module(), callbacks=[monitor, saver], logger=loggers, log_every_n_steps=1)
    resumed = ls.SamplingMonitor()
    fit(data_module(), None, saver.saved[12][0], callbacks=[resumed])
    rows = np.array([rows for *_, rows in batches]).reshape(2, -1)
    for history in (monitor.history, resumed.history):
        assert [history[epoch]["drawn"].tolist() for epoch in (0, 1)] == [
            np.bincount(LABELS[r], minlength=3).tolist() for r in rows
        ]
        assert history[1]["coverage"][0] == len(set(rows[LABELS[rows] == 0])) / 42
        assert history[1]["target_share"] == pytest.approx(history[1]["drawn"] / 60, abs=0.04)
    with open(f"{loggers[0].log_dir}/metrics.csv") as file:
        logged = list(csv.DictReader(file))[-1]
    assert float(logged["sampler/drawn_share/2"]) == pytest.approx((LABELS[rows[1]] == 2).mean())
    assert "sampler/difficulty/2" in EventAccumulator(loggers[1].log_dir).Reload().Tags()["scalars"]


def test_an_epoch_is_logged_after_a_resume_from_its_last_batch(tmp_path):
    saver, unbroken, resumed = SaveEverywhere(tmp_path, ["batch_end"]), ListLogger(), ListLogger()
    fit(data_module(), callbacks=[ls.SamplingMonitor(), saver], logger=unbroken)
    fit(data_module(), None, saver.saved[9][0], callbacks=[ls.SamplingMonitor()], logger=resumed)
    assert len(resumed.rows) == 2
    assert resumed.rows == [(step, pytest.approx(row)) for step, row in unbroken.rows]

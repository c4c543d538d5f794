"""Each sample's losses, and each step's samples."""

import shutil
from collections import defaultdict

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import OnExceptionCheckpoint

import lightning_sampling as ls
from tests.helpers import SAMPLERS, Recorder, SaveEverywhere, data_module, fit, numbered
from tests.integrations.lightning.jobs import packed
from tests.integrations.lightning.test_reloading import RELOAD, Pool
from tests.integrations.lightning.test_several import Paired, two_sets


class Remembering(Recorder):
    def __init__(self):
        super().__init__()
        self.by_sample = defaultdict(list)

    def training_step(self, batch, batch_idx):
        outputs = super().training_step(batch, batch_idx)
        for row, loss in zip(batch[0].tolist(), outputs["per_sample_loss"].tolist(), strict=True):
            self.by_sample[row].append(loss)
        return outputs


def logged(log):
    return [log.step(step).indices.tolist() for step in range(len(log))]


@pytest.mark.parametrize("name", [*SAMPLERS, "packed"])
def test_it_holds_what_the_model_saw(tmp_path, name):
    history, model = ls.SampleHistory(tmp_path), Remembering()
    data = packed(ls.ClassPrioritySampler) if name == "packed" else data_module(name)
    assert [rows for *_, rows in fit(data, model, callbacks=[history])] == logged(history.draws)
    losses, rows, seen = history.losses, list(model.by_sample), model.by_sample.values()
    assert losses.count[rows].tolist() == list(map(len, seen))
    assert losses.mean[rows] == pytest.approx(list(map(np.mean, seen)), rel=1e-5)
    assert losses.last[rows] == pytest.approx([each[-1] for each in seen], rel=0.004)
    assert sorted(losses.hardest()) == sorted(rows)
    assert (np.diff(losses.mean[losses.hardest()]) <= 0).all()
    first = history.draws.step(0)
    assert all(loss in model.by_sample[row] for row, loss in zip(*first, strict=True))


def test_every_resume_ends_with_the_same_history(tmp_path):
    saver, whole = SaveEverywhere(tmp_path), ls.SampleHistory(tmp_path / "whole")
    fit(data_module(), callbacks=[whole, saver])
    shutil.copytree(tmp_path / "whole", tmp_path / "ran on")
    fit(data_module(seed=1), callbacks=[ls.SampleHistory(tmp_path / "another run")])
    fit(data_module(), callbacks=[ls.SampleHistory(tmp_path / "whole")], fast_dev_run=True)
    for path, _ in saver.saved[:0:-5]:
        for folder in (tmp_path / "ran on", tmp_path / "another run", tmp_path / path.stem):
            fit(data_module(), None, path, callbacks=[resumed := ls.SampleHistory(folder)])
            np.testing.assert_array_equal(resumed.losses.mean, whole.losses.mean)
            assert logged(resumed.draws) == logged(whole.draws)
    saved = ls.SampleLosses.from_checkpoint(saver.saved[-1][0])
    np.testing.assert_array_equal(saved.last, whole.losses.last)


def test_a_step_is_the_loggers_and_holds_all_its_accumulated_batches(tmp_path):
    history = ls.SampleHistory(tmp_path)
    batches = fit(data_module(), callbacks=[history], accumulate_grad_batches=4)
    assert history.draws.step(2).indices.tolist() == batches[8][2] + batches[9][2]
    assert history.draws.step(3).indices.tolist() == [r for b in batches[10:14] for r in b[2]]
    with pytest.raises(ls.SamplingError, match=r"Step 6 is not in .* from step 0 to 5"):
        history.draws.step(6)


def test_the_steps_before_a_crash_are_kept(tmp_path):
    class Crashing(Recorder):
        def losses(self, batch):
            assert self.global_step < 7, "diverged"
            return super().losses(batch) * (torch.nan if self.global_step == 6 else 1)

    callbacks = [ls.SampleHistory(tmp_path), OnExceptionCheckpoint(tmp_path, "crash")]
    with pytest.raises(AssertionError, match="diverged"):
        fit(data_module(), Crashing(), callbacks=callbacks, enable_checkpointing=True)
    crashed = logged(log := ls.DrawLog(tmp_path))
    assert np.isnan(log.step(6).losses).all()
    fit(data_module(), None, tmp_path / "crash.ckpt", callbacks=[ls.SampleHistory(tmp_path)])
    assert (len(crashed), len(log)) == (8, 20)
    assert logged(log)[:8] == crashed
    assert ls.SampleLosses.from_checkpoint(tmp_path / "crash.ckpt").count.sum() == 6 * 6


def test_steps_without_losses_are_traced_too_and_a_new_run_starts_afresh(tmp_path):
    class Plain(Recorder):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx)["loss"]

    fit(data_module(), callbacks=[history := ls.SampleHistory(tmp_path)])
    batches = fit(data_module("ratio"), Plain(), callbacks=[history], max_epochs=1)
    assert logged(history.draws) == [rows for *_, rows in batches]
    assert not len(history.losses.hardest(5))


def test_losses_follow_rows_that_a_reload_moves():
    history, model, data = ls.SampleHistory(), Remembering(), Pool()
    fit(data, model, callbacks=[history], **RELOAD)
    rows = data.dataset("train").indices
    assert history.losses.count.tolist() == [len(model.by_sample[row]) for row in rows]


def test_it_follows_one_of_several_loaders(tmp_path):
    history = ls.SampleHistory(tmp_path, loader="unlabelled")
    steps = fit(two_sets(), Paired(), callbacks=[history])
    assert logged(history.draws) == [step["unlabelled"] for step in steps]
    fit(two_sets(), Paired(), callbacks=[first := ls.SampleHistory(tmp_path)])
    assert logged(first.draws) == [step["labelled"] for step in steps]
    with pytest.raises(ls.SamplingError, match="SampleHistory needs loader="):
        fit(two_sets(), Paired(), callbacks=[ls.SampleHistory(loader="other")])


def test_the_hardest_of_many_are_found_in_order_with_ties_by_position():
    losses, values = ls.SampleLosses(3_000_000), np.arange(3_000_000) * 7919 % 1_000_003
    losses.add(np.arange(3_000_000), values)
    assert losses.hardest(50).tolist() == np.argsort(-values, kind="stable")[:50].tolist()


def test_what_was_not_kept_is_an_error(tmp_path):
    fit(ls.SamplingDataModule(numbered(), batch_size=6), callbacks=[SaveEverywhere(tmp_path)])
    with pytest.raises(ls.SamplingError, match="has no losses"):
        ls.SampleLosses.from_checkpoint(tmp_path / "3-batch_end.ckpt")
    with pytest.raises(ls.SamplingError, match="has no draws"):
        ls.DrawLog(tmp_path).step(0)
    with pytest.raises(ls.SamplingError, match=r"SampleHistory\(folder\)"):
        ls.SampleHistory().draws.step(0)

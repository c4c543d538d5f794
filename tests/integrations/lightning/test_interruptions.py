"""A resumed run equals the unbroken one: in weights, rates, validations and logged steps."""

import multiprocessing
import os
import signal
import time
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule, callbacks as kinds
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    ModelCheckpoint,
    OnExceptionCheckpoint,
    StochasticWeightAveraging,
)
from torch.utils.data import DataLoader

import lightning_sampling as ls
from tests.helpers import Recorder, SaveEverywhere, data_module, fit, make_trainer, numbered
from tests.integrations.lightning import interrupt
from tests.integrations.lightning.learner import assert_continues, train

pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when", "ignore:The dirpath has")
needs_2_6 = pytest.mark.skipif(not hasattr(kinds, "EMAWeightAveraging"), reason="Lightning 2.6")


def test_signals_at_random_lines(tmp_path):
    steps_left = interrupt.main(tmp_path, trials=36)
    assert len(steps_left) >= 10


def check_lightnings_checkpoints(folder, saving, extra=list, **options):
    saver = ModelCheckpoint(folder, save_top_k=-1, **saving)
    unbroken = train(callbacks=[*extra(), saver], enable_checkpointing=True, **options)
    paths = sorted(folder.glob("*.ckpt"))
    assert len(paths) >= 3
    for path in paths:
        done = torch.load(path)["global_step"]
        if done < unbroken.trainer.global_step:
            resumed = train(ckpt_path=path, callbacks=extra(), **options)
            assert_continues(resumed, unbroken, path.name)
            yield done, resumed, unbroken


@pytest.mark.parametrize(
    "schedule", ["plateau", "plateau by step", "plateau on validation", "steps"]
)
@pytest.mark.parametrize(
    "saving", [{}, {"every_n_train_steps": 1}, {"save_on_train_epoch_end": False}], ids=str
)
def test_schedulers_are_not_late(tmp_path, schedule, saving):
    assert list(check_lightnings_checkpoints(tmp_path, saving, schedule=schedule))


def test_a_plateau_gets_the_means_of_an_epoch_saved_in_its_last_hook(tmp_path):
    saver = SaveEverywhere(tmp_path, ["epoch_end"])
    unbroken = train(callbacks=[saver])
    for path, _ in saver.saved[:-1]:
        resumed = train(ckpt_path=path)
        assert_continues(resumed, unbroken, path.name)
        assert resumed.lr_schedulers().state_dict() == unbroken.lr_schedulers().state_dict()


@pytest.mark.parametrize("interval", [3, 1.0])
def test_no_validation_is_skipped_or_logged_late(tmp_path, interval):
    saving = {"every_n_train_steps": 1}
    for done, resumed, unbroken in check_lightnings_checkpoints(
        tmp_path, saving, val_check_interval=interval
    ):
        due = [event for event in unbroken.events if event[0] == "validated" and event[1] >= done]
        assert [event for event in resumed.events if event[0] == "validated"] == due


@pytest.mark.parametrize("saving", [{}, {"every_n_train_steps": 2}], ids=str)
@pytest.mark.parametrize(
    "extra",
    [
        lambda: [StochasticWeightAveraging(0.01, swa_epoch_start=2, annealing_epochs=3)],
        lambda: [GradientAccumulationScheduler({1: 2})],
    ],
    ids=["swa", "accumulation"],
)
def test_callbacks_that_set_each_epoch_up(tmp_path, saving, extra):
    options = {"schedule": "steps", "max_epochs": 4}
    assert list(check_lightnings_checkpoints(tmp_path, saving, extra, **options))


def test_an_unfinished_accumulation_keeps_its_gradients(tmp_path):
    saver = SaveEverywhere(tmp_path, ["batch_end", "validation_end"])
    options = {"accumulate_grad_batches": 3, "val_check_interval": 2}
    unbroken = train(callbacks=[saver], **options)
    for path, done in saver.saved[:-2]:
        resumed = train(ckpt_path=path, **options)
        assert len(resumed.batches) == 15 - done
        assert_continues(resumed, unbroken, path.name)


class Signalling(Callback):
    def __init__(self, *numbers, send=signal.raise_signal):
        self.numbers, self.send, self.survived = numbers, send, False

    def on_before_optimizer_step(self, trainer, *_):
        if trainer.global_step == 3:
            for number in self.numbers:
                self.send(number)
            self.survived = True


@pytest.mark.parametrize("presses", [1, 2])
def test_a_second_ctrl_c_stops_at_once_and_handlers_are_put_back(presses):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    pressing = Signalling(*[signal.SIGINT] * presses)
    with pytest.raises(SystemExit):
        fit(data_module(), callbacks=[pressing])
    assert pressing.survived == (presses == 1)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


def test_a_signal_that_ends_the_workers_too(tmp_path):
    def to_all(number):
        for worker in set(multiprocessing.active_children()) - earlier:
            os.kill(worker.pid, signal.SIGKILL)
            worker.join()
        signal.raise_signal(number)

    earlier = set(multiprocessing.active_children())
    callbacks = [Signalling(signal.SIGTERM, send=to_all), OnExceptionCheckpoint(tmp_path)]
    with pytest.raises(SystemExit):
        fit(data_module(num_workers=1), callbacks=callbacks, enable_checkpointing=True)
    assert fit(data_module(), None, tmp_path / "on_exception.ckpt") == fit(data_module())[4:]


class OwnData(LightningDataModule):
    def train_dataloader(self):
        return ls.SamplingLoader(
            numbered(), ls.ClassPrioritySampler, trainer=self.trainer, batch_size=6
        )


@needs_2_6
def test_a_checkpoint_that_needs_weights_only_off(tmp_path):
    class Pickling(Recorder):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["made with"] = partial(print)

    saver, model = SaveEverywhere(tmp_path, ["batch_end"]), Pickling()
    unbroken = fit(OwnData(), Pickling(), callbacks=[saver], limit_val_batches=0)
    trainer = make_trainer(limit_val_batches=0)
    trainer.fit(model, OwnData(), ckpt_path=saver.saved[3][0], weights_only=False)
    assert model.batches == unbroken[4:]


@pytest.mark.filterwarnings("ignore:You're resuming", "ignore:You defined a `validation_step`")
def test_a_plain_dataloader_resumes_from_our_checkpoint(tmp_path):
    saver = SaveEverywhere(tmp_path, ["batch_end"])
    unbroken = fit(data_module(), callbacks=[saver])
    resumed = fit(DataLoader(numbered(), 6), None, saver.saved[3][0])
    assert [step[:2] for step in resumed] == [step[:2] for step in unbroken[4:]]


def test_logged_steps_under_max_steps(tmp_path):
    assert list(check_lightnings_checkpoints(tmp_path, {}, max_epochs=-1, max_steps=18))


@needs_2_6
def test_a_signal_waits_while_validation_has_swapped_the_weights(tmp_path):
    class InValidation(Callback):
        def on_validation_batch_end(self, trainer, *_):
            if trainer.global_step == 5:
                signal.raise_signal(signal.SIGTERM)

    callbacks = [
        kinds.EMAWeightAveraging(decay=0.9),
        InValidation(),
        OnExceptionCheckpoint(tmp_path),
    ]
    with pytest.raises(SystemExit):
        train(callbacks=callbacks, enable_checkpointing=True)
    unbroken, resumed = (
        train(callbacks=[kinds.EMAWeightAveraging(decay=0.9)], ckpt_path=path)
        for path in (None, tmp_path / "on_exception.ckpt")
    )
    assert_continues(resumed, unbroken, "the signal")


class EndsItsWorker(ls.ArrayDataset):
    """As a SIGTERM to the whole job would, while training waits for a batch."""

    reads = 0

    def read_batch(self, indices):
        self.reads += 1
        if torch.utils.data.get_worker_info() and self.reads == 4:
            time.sleep(0.5)
            os.kill(os.getppid(), signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().read_batch(indices)


def test_a_step_whose_worker_the_signal_ended_is_still_taken():
    model, options = Recorder(), {"batch_size": 6, "multiprocessing_context": "fork"}
    data = ls.SamplingDataModule(EndsItsWorker(*numbered().arrays), num_workers=1, **options)
    with pytest.raises(SystemExit):
        fit(data, model, limit_val_batches=0)
    assert model.batches == fit(data_module("shuffle"))[:4]

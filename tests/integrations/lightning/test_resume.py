"""Guarantee 6, through a real Trainer."""

import random
import re
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from torch.utils.data import Dataset

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SAMPLERS,
    Recorder,
    SaveEverywhere,
    check_every_resume,
    data_module,
    fit,
    make_trainer,
    numbered,
)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_from_every_step(tmp_path, sampler):
    check_every_resume(tmp_path, partial(data_module, sampler))


@pytest.mark.parametrize("sampler", ["priority", "validated"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": -1, "max_steps": 25},
        {"accumulate_grad_batches": 3},
        {"val_check_interval": 3},
        {"val_check_interval": 4, "check_val_every_n_epoch": None},
        {"limit_train_batches": 7, "check_val_every_n_epoch": 2, "max_epochs": 3},
        {"reload_dataloaders_every_n_epochs": 1},
    ],
    ids=" ".join,
)
def test_trainer_settings(tmp_path, sampler, options):
    check_every_resume(tmp_path, partial(data_module, sampler), **options)


def test_without_validation(tmp_path):
    check_every_resume(tmp_path, data_module, limit_val_batches=0, limit_train_batches=5)


def test_persistent_workers(tmp_path):
    data = partial(data_module, num_workers=1, persistent_workers=True)
    check_every_resume(
        tmp_path, data, hooks=["batch_end"], limit_train_batches=6, limit_val_batches=0
    )


class OneCycle(Recorder):
    def configure_optimizers(self):
        optimiser = super().configure_optimizers()
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, total_steps=steps)
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    def on_train_batch_end(self, *_):
        self.batches[-1] += (self.weight.item(),)


def test_one_cycle(tmp_path):
    check_every_resume(tmp_path, data_module, OneCycle)


class OwnDataModule(LightningDataModule):
    def train_dataloader(self):
        return ls.SamplingLoader(
            numbered(), SAMPLERS["validated"], trainer=self.trainer, batch_size=6
        )

    def val_dataloader(self):
        return ls.EvaluationLoader(numbered(LABELS[:21]), trainer=self.trainer, batch_size=6)


@pytest.mark.parametrize("reload", [0, 1])
def test_a_users_own_datamodule(tmp_path, reload):
    assert fit(OwnDataModule(), reload_dataloaders_every_n_epochs=reload) == fit(
        data_module("validated")
    )
    check_every_resume(tmp_path, OwnDataModule, reload_dataloaders_every_n_epochs=reload)


class Unpacking(Recorder):
    def training_step(self, batch, batch_idx):
        return super().training_step(batch["only"] if isinstance(batch, dict) else batch, batch_idx)


@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
@pytest.mark.parametrize("pack", [lambda loader: loader, lambda loader: {"only": loader}])
def test_a_loader_that_is_handed_to_fit(tmp_path, pack):
    def loader():
        return pack(data_module().train_dataloader())

    assert fit(loader(), Unpacking()) == fit(data_module())
    check_every_resume(tmp_path, loader, Unpacking)


@pytest.mark.parametrize("limits", [{"max_epochs": 3}, {"max_epochs": -1, "max_steps": 30}])
def test_resuming_after_every_single_step(tmp_path, limits):
    unbroken, path = fit(data_module(), **limits), None
    for done in range(30):
        saver = SaveEverywhere(tmp_path / str(done), ["batch_end"])
        assert fit(data_module(), None, path, callbacks=[saver], **limits) == unbroken[done:]
        path = saver.saved[0][0]


class Crashing(Recorder):
    def __init__(self, hook, after):
        super().__init__()
        self.hook, self.after = hook, after

    def crash(self, hook):
        if hook == self.hook and len(self.batches) == self.after:
            raise ZeroDivisionError

    def training_step(self, batch, batch_idx):
        self.crash("training")
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        if batch_idx == 2:
            self.crash("validation")
        return super().validation_step(batch, batch_idx)


@pytest.mark.parametrize("sampler", ["priority", "validated"])
@pytest.mark.parametrize(
    ("hook", "after"),
    [("training", 0), ("training", 5), ("training", 9), ("training", 10), ("validation", 10)],
)
def test_after_an_exception(tmp_path, sampler, hook, after):
    with pytest.raises(ZeroDivisionError):
        fit(
            data_module(sampler),
            Crashing(hook, after),
            callbacks=[OnExceptionCheckpoint(tmp_path)],
            enable_checkpointing=True,
        )
    resumed = fit(data_module(sampler), None, tmp_path / "on_exception.ckpt")
    assert resumed == fit(data_module(sampler))[after:]


def spanning(sampler, epochs):
    """Its schedule does not end with a `max_steps` that only stands for an interruption."""
    data = data_module(sampler)
    data.sampler_factory = partial(data.sampler_factory, epochs=epochs)
    return data


class StopAfter(Callback):
    def on_train_batch_end(self, trainer, model, *_):
        trainer.should_stop = len(model.batches) == 13


@pytest.mark.parametrize("sampler", ["priority", "validated"])
@pytest.mark.parametrize(
    "stop", [{"max_steps": 13}, {"max_steps": 10}, {"callbacks": [StopAfter()]}], ids=" ".join
)
def test_after_a_stop_with_lightnings_own_checkpoint(tmp_path, sampler, stop):
    callbacks = [ModelCheckpoint(tmp_path, save_last=True), *stop.get("callbacks", [])]
    data = partial(spanning, sampler, epochs=2)
    head = fit(data(), enable_checkpointing=True, **stop | {"callbacks": callbacks})
    assert head + fit(data(), None, tmp_path / "last.ckpt") == fit(data())


def test_raising_max_epochs_keeps_the_saved_schedule(tmp_path):
    saver = SaveEverywhere(tmp_path, ["epoch_end"])
    head = fit(data_module("progressive"), callbacks=[saver])
    tail = fit(data_module("progressive"), None, saver.saved[-1][0], max_epochs=4)
    held = ls.SamplingDataModule(
        numbered(), sampler=partial(SAMPLERS["progressive"], epochs=2), batch_size=6
    )
    assert head + tail == fit(held, max_epochs=4)


@pytest.fixture
def checkpoint(tmp_path):
    saver = SaveEverywhere(tmp_path, ["batch_end"])
    unbroken = fit(data_module(), callbacks=[saver])
    return saver.saved[4][0], unbroken[5:]


def test_a_renamed_datamodule_keeps_the_state(checkpoint):
    class Renamed(ls.SamplingDataModule):
        pass

    path, rest = checkpoint
    assert fit(Renamed(numbered(), sampler=SAMPLERS["priority"], batch_size=6), None, path) == rest


def test_more_workers_than_the_saved_pace_allows(checkpoint):
    path, rest = checkpoint
    with pytest.warns(UserWarning, match="only 2 batches can be drawn ahead"):
        assert fit(data_module(num_workers=2), None, path, limit_val_batches=0) == rest


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (data_module(seed=1), "seed is 1 here but 0 in the checkpoint"),
        (data_module("ratio"), "sampler is RatioSampler here but ClassPrioritySampler"),
        (data_module(labels=LABELS[::-1]), "labels is 3 classes, checksum"),
        (data_module(global_batch_size=None, batch_size=3), "Set batch_size=6"),
    ],
)
def test_another_run_is_refused(checkpoint, data, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message) + ".*load_from_checkpoint"):
        fit(data, None, checkpoint[0])


def test_a_newer_format_is_refused():
    sampler = ls.ShuffleSampler(range(4), batch_size=2)
    with pytest.raises(ls.SamplingError, match="format 99"):
        sampler.load_state_dict(sampler.state_dict() | {"format": 99})


class Augmented(Dataset):
    def __init__(self, size=4):
        self.labels, self.loaded = [0] * (size - 1) + [1], []

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        self.loaded.append(index)
        return torch.tensor([torch.rand(()), np.random.rand(), random.random()]), 0  # noqa: NPY002


def test_no_skipped_sample_is_loaded(tmp_path):
    sampler = partial(ls.ClassPrioritySampler, steps_per_epoch=10_000, mix=1)
    loader = ls.SamplingLoader(numbered(), sampler, batch_size=2)
    for _ in zip(range(9000), loader, strict=False):
        loader.sampler.report_losses(torch.ones(2))
    state, data = loader.state_dict(), Augmented(60)
    resumed = ls.SamplingLoader(data, sampler, labels=LABELS, batch_size=2)
    resumed.load_state_dict(state)
    assert len(list(resumed)) == 1000
    assert len(data.loaded) == 2000


class Drawing(Recorder):
    def losses(self, batch):
        return torch.ones(len(batch[0]))


def test_augmentation_is_fresh_reproducible_and_apart_from_the_model(tmp_path):
    def data(**options):
        return ls.SamplingDataModule(Augmented(), sampler=ls.RatioSampler, batch_size=4, **options)

    saver, state = SaveEverywhere(tmp_path, ["batch_end"]), torch.get_rng_state()
    unbroken = fit(data(), Drawing(), callbacks=[saver], max_epochs=4)
    assert len(np.unique([values for *_, values in unbroken])) == 4 * 4 * 3
    assert fit(data(num_workers=2, persistent_workers=True), Drawing(), max_epochs=4) == unbroken
    assert torch.equal(torch.get_rng_state(), state)
    assert fit(data(num_workers=1), Drawing(), saver.saved[1][0], max_epochs=4) == unbroken[2:]
    ranks = [
        ls.ShuffleSampler(range(4), batch_size=2, num_replicas=2, rank=rank) for rank in (0, 1)
    ]
    first, second = (next(iter(ls.SamplingLoader(Augmented(), sampler)))[0] for sampler in ranks)
    assert (first != second).all()


def test_a_second_fit_carries_on_and_a_new_trainer_starts_over():
    data, model, trainer = (
        spanning("validated", epochs=3),
        Recorder(),
        make_trainer(max_epochs=3, max_steps=10),
    )
    trainer.fit(model, data)
    trainer.fit_loop.epoch_loop.max_steps = -1
    trainer.fit(model, data)
    assert model.batches == fit(data_module("validated"), max_epochs=3) == fit(data, max_epochs=3)


def test_another_split_of_sorted_labels_is_refused(tmp_path):
    def data(split_seed):
        return ls.SplitDataModule(numbered(np.sort(LABELS)), split_seed=split_seed, batch_size=6)

    saver = SaveEverywhere(tmp_path, ["batch_end"])
    fit(data(0), callbacks=[saver])
    with pytest.raises(ls.SamplingError, match="the training split is"):
        fit(data(1), None, saver.saved[0][0])


def test_reading_ahead_does_not_move_the_position():
    class Watching(Recorder):
        def training_step(self, batch, batch_idx):
            assert self.trainer.datamodule.sampler.step == batch_idx
            return super().training_step(batch, batch_idx)

    assert len(fit(data_module(num_workers=1), Watching(), limit_val_batches=0)) == 20

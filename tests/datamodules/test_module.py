import copy
import re
from functools import partial

import pytest
from lightning.pytorch import LightningModule
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader, IterableDataset

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    Recorder,
    data_module,
    fit,
    make_trainer,
    numbered,
)
from tests.integrations.lightning.helpers import Scoring


class Stream(IterableDataset):
    def __iter__(self):
        return iter(())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: fit(data_module(), overfit_batches=2), "overfit_batches replaces the sampler"),
        (lambda: data_module(in_order=False), "in_order=False"),
        (lambda: data_module(shuffle=True), "'shuffle' is not a loader option"),
        (lambda: fit(ls.SamplingDataModule(Stream(), batch_size=2)), "IterableDataset"),
        (lambda: fit(ls.SamplingDataModule(DataLoader([1]))), "the DataLoader's dataset"),
        (lambda: ls.SamplingDataModule((LABELS, LABELS)).preview(), "ArrayDataset(x, y)"),
        (lambda: fit(data_module(labels=[0, 1])), "2 labels for 60 samples"),
        (lambda: fit(data_module("validated"), limit_val_batches=0), "needs a validation set"),
        (lambda: fit(data_module("progressive"), max_epochs=-1), "needs the length of the run"),
        (
            lambda: fit(
                ls.SamplingDataModule(
                    numbered(), sampler=partial(ls.RatioSampler, rate=1), batch_size=2
                )
            ),
            "no option 'rate'",
        ),
        (
            lambda: ls.SamplingDataModule(
                numbered(), sampler=ls.ShuffleSampler(LABELS, batch_size=2)
            ),
            "partial(ShuffleSampler",
        ),
        (lambda: fit(ls.SamplingDataModule(numbered())), "exactly one of batch_size"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        attempt()


def test_the_tuner_leaves_no_trace(tmp_path):
    def data(batch_size):
        return data_module(global_batch_size=None, batch_size=batch_size)

    tuned, model, trainer = data(2), Recorder(), make_trainer(default_root_dir=tmp_path)
    model.lr = 0.01
    Tuner(trainer).scale_batch_size(model, datamodule=tuned, max_trials=2)
    Tuner(trainer).lr_find(model, datamodule=tuned, num_training=25, early_stop_threshold=None)
    model.batches.clear()
    trainer.fit(model, tuned)
    assert tuned.batch_size > 2
    assert model.batches == fit(data(tuned.batch_size))


@pytest.mark.parametrize(
    ("pool", "expected"), [(False, [{"count a": 5}, {"count b": 8}]), (True, [{"count ": 13}])]
)
def test_validation_sets_apart_or_pooled(pool, expected):
    sets = {"a": numbered(LABELS[:5]), "b": partial(numbered, LABELS[:8])}
    data = ls.SamplingDataModule(val=sets, batch_size=3, pool=pool)
    assert make_trainer().validate(Scoring(), data, verbose=False) == expected


@pytest.mark.parametrize("sampler", ["weighted", "group", "concat"])
def test_given_labels_are_not_taken_for_weights_groups_or_sources(sampler):
    assert fit(data_module(sampler, labels=LABELS[::-1])) == fit(data_module(sampler))


def test_sets_that_number_their_classes_differently_are_refused():
    train, val = (ls.ArrayDataset(list(labels)) for labels in ("aabbcc", "ac"))
    with pytest.raises(
        ls.SamplingError, match="Label 1 is 'c' in the val set but 'b' in the train"
    ):
        ls.SamplingDataModule(train, val, batch_size=2).setup("fit")


def test_a_datamodule_can_be_copied_after_a_look_at_a_batch():
    data = data_module(num_workers=1)
    next(iter(data.train_dataloader()))
    assert fit(copy.deepcopy(data)) == fit(data_module())


@pytest.mark.parametrize(
    "factory",
    [
        partial(ls.RatioSampler, ratio=2, batch_size=6, seed=3),
        partial(ls.RatioSampler, LABELS, 2, batch_size=6, seed=3),
        partial(ls.RatioSampler, data=LABELS, ratio=2, batch_size=6, seed=3),
        lambda data, **ranks: ls.RatioSampler(data, 2, batch_size=6, seed=3, **ranks),
    ],
)
def test_any_callable_may_set_the_batch_the_seed_or_the_data(factory):
    data = ls.SamplingDataModule(numbered(), numbered(), sampler=factory)
    expected = ls.RatioSampler(LABELS, 2, batch_size=6, seed=3)
    assert [rows for *_, rows in fit(data, max_epochs=1)] == list(expected)
    assert len(data.val_dataloader()) == 10


class OwnDatasets(ls.SamplingDataModule):
    def dataset(self, split):
        return numbered()


class Validating(Recorder):
    validated = 0

    def validation_step(self, batch, batch_idx):
        self.validated += len(batch[0])


def test_a_subclass_that_has_its_own_datasets_is_validated():
    fit(OwnDatasets(batch_size=6), model := Validating(), max_epochs=1, num_sanity_val_steps=0)
    assert model.validated == 60


@pytest.mark.filterwarnings("error:.*val_dataloader", "error:Total length")
@pytest.mark.parametrize(
    "data",
    [
        ls.SamplingDataModule(numbered(), batch_size=6),
        ls.MultiSourceDataModule([numbered()], power=0, batch_size=6),
        ls.SplitDataModule(numbered(), val_size=0, test_size=0, batch_size=6),
    ],
)
def test_lightning_speaks_of_no_validation_set_that_was_never_given(data):
    class OnlyTraining(Recorder):
        validation_step = LightningModule.validation_step

    assert len(fit(data, OnlyTraining())) == 20

"""With `reload_dataloaders_every_n_epochs`, the data and the sampler may change between epochs."""

from functools import partial

import numpy as np
import pytest
from lightning.pytorch import Callback, LightningDataModule
from torch.utils.data import Subset

import lightning_sampling as ls
from tests.helpers import Recorder, check_every_resume, fit, numbered

RELOAD = {"reload_dataloaders_every_n_epochs": 1, "max_epochs": 3}


def labels_in(epoch):
    return (np.arange(60) % 12 == epoch).astype(int)


def test_labels_that_change_in_place_are_followed():
    class Relabelling(Callback):
        def on_train_epoch_end(self, trainer, model):
            dataset.targets[:] = labels_in(trainer.current_epoch + 1)

    dataset = numbered(labels_in(0))
    data = ls.SamplingDataModule(dataset, sampler=ls.RatioSampler, batch_size=6)
    batches = fit(data, callbacks=[Relabelling()], **RELOAD)
    assert [labels_in(epoch)[rows].sum() for epoch, _, rows in batches] == [3] * 30


def test_new_weights_and_a_new_factory_are_followed():
    class Changing(Callback):
        def on_train_epoch_end(self, trainer, model):
            dataset.weights = np.arange(60) == 7
            if trainer.current_epoch == 1:
                data.sampler_factory = ls.ShuffleSampler

    data = ls.SamplingDataModule(dataset := numbered(), sampler=ls.WeightedSampler, batch_size=6)
    drawn = np.reshape([rows for *_, rows in fit(data, callbacks=[Changing()], **RELOAD)], (3, 60))
    assert set(drawn[1]) == {7}
    assert set(drawn[2]) == set(range(60))


class Pool(ls.SamplingDataModule):
    """As in active learning. New samples come first, so the old ones change places."""

    def __init__(self, **options):
        sampler = partial(ls.ClassPrioritySampler, update_every=2, mix=1, **options)
        super().__init__(val=numbered(), sampler=sampler, batch_size=6)

    def build_dataset(self, split):
        if split != "train":
            return super().build_dataset(split)
        return Subset(numbered(), range(24 - 12 * self.trainer.current_epoch, 60))


def test_a_grown_pool_keeps_each_samples_feedback():
    class Watching(Recorder):
        def known(self):
            return self.trainer.datamodule.sampler.state_dict()["feedback"]["of_samples"].tolist()

        def on_train_epoch_end(self):
            self.before = self.known()

        def on_train_epoch_start(self):
            if self.current_epoch:
                assert min(self.before) < 1
                assert self.known() == [1] * 12 + self.before

    batches = fit(Pool(), Watching(), **RELOAD)
    assert np.bincount([epoch for epoch, *_ in batches]).tolist() == [6, 8, 10]


@pytest.mark.parametrize("source", ["train", "validation"])
def test_a_grown_pool_resumes_exactly(tmp_path, source):
    check_every_resume(tmp_path, partial(Pool, source=source), **RELOAD)


class RatioByEpoch(LightningDataModule):
    def train_dataloader(self):
        sampler = partial(ls.RatioSampler, ratio=5 / (1 + self.trainer.current_epoch))
        return ls.SamplingLoader(numbered(), sampler, trainer=self.trainer, batch_size=6)


@pytest.mark.parametrize("period", [1, 2])
def test_a_ratio_that_depends_on_the_epoch_resumes_exactly(tmp_path, period):
    options = {"reload_dataloaders_every_n_epochs": period, "max_epochs": 4, "limit_val_batches": 0}
    check_every_resume(tmp_path, RatioByEpoch, limit_train_batches=3, **options)


def test_a_split_dataset_may_be_relabelled_but_not_grow():
    class Changing(Callback):
        def on_train_epoch_end(self, trainer, model):
            labels[:] = labels_in(trainer.current_epoch + 1)
            if trainer.current_epoch == 1:
                dataset.indices.append(0)

    dataset, labels, model = Subset(numbered(), list(range(60))), labels_in(0), Recorder()
    data = ls.SplitDataModule(dataset, labels=labels, sampler=ls.RatioSampler, batch_size=6)
    with pytest.raises(ls.SamplingError, match="from 60 samples to 61"):
        fit(data, model, callbacks=[Changing()], **RELOAD)
    assert {labels_in(epoch)[rows].sum() for epoch, _, rows in model.batches} == {3}

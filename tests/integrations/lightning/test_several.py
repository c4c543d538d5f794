from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader, IterableDataset

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SAMPLERS,
    Recorder,
    SaveEverywhere,
    check_every_resume,
    fit,
    numbered,
)


class Paired(Recorder):
    def training_step(self, batch, batch_idx):
        parts = batch if isinstance(batch, dict) else dict(enumerate(batch))
        ours = {name: part for name, part in parts.items() if name != "plain"}
        for name, part in ours.items():
            assert torch.equal(ls.BatchInfo.of(self.trainer, name).indices, part[0])
        self.batches.append({name: part[0].tolist() for name, part in ours.items()})
        losses = {name: self.losses(part) for name, part in ours.items()}
        return {"loss": self.weight**2, "per_sample_loss": losses}


def two_sets(**options):
    return ls.SamplingDataModule(
        {"labelled": numbered(LABELS[:21]), "unlabelled": numbered()},
        numbered(LABELS[:9]),
        sampler={"labelled": SAMPLERS["priority"]},
        global_batch_size={"labelled": 6, "unlabelled": 12},
        **options,
    )


class Own(LightningDataModule):
    def __init__(self, combine):
        super().__init__()
        self.combine = combine

    def train_dataloader(self):
        loader = partial(ls.SamplingLoader, trainer=self.trainer, batch_size=6)
        staged = partial(ls.RatioSampler, ratio=ls.Stages({0: 5, 0.5: 1}))
        return self.combine(loader(numbered(LABELS[:24]), staged), loader(numbered(LABELS[:42])))


COMBINED = {
    "list": lambda short, long: [short, long],
    "beside a plain one": lambda a, b: {0: a, 1: b, "plain": DataLoader(numbered(), 7)},
    "shortest": lambda short, long: CombinedLoader([short, long], "min_size"),
}


@pytest.mark.parametrize("name", COMBINED)
def test_each_loader_goes_on_as_it_would_alone(name):
    steps = fit(Own(COMBINED[name]), Paired(), max_epochs=4)
    alone = ls.ShuffleSampler(range(42), batch_size=6)
    alone.set_apart("1")
    assert [step[1] for step in steps] == [b for _ in range(6) for b in alone][: len(steps)]
    rare = [np.count_nonzero(LABELS[step[0]]) for step in steps]
    assert rare == [1] * (len(steps) // 2) + [3] * (len(steps) // 2)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (two_sets, {}),
        (partial(two_sets, num_workers=1), {"max_epochs": 2}),
        (two_sets, {"reload_dataloaders_every_n_epochs": 1, "limit_train_batches": 4}),
        *((partial(Own, combine), {}) for combine in COMBINED.values()),
    ],
)
def test_all_resume_from_anywhere(tmp_path, data, options):
    check_every_resume(tmp_path, data, Paired, **{"max_epochs": 3} | options)


def test_each_set_has_its_own_feedback_preview_and_history():
    data, monitor = two_sets(), ls.SamplingMonitor()
    assert [preview.steps for preview in data.preview(epochs=1).values()] == [3, 5]
    steps = fit(data, Paired(), callbacks=[monitor])
    assert data.parts["labelled"].sampler.class_difficulty().min() < 1
    for name, epochs in (("labelled", 4), ("unlabelled", 2)):
        records = monitor.by_loader[name].epochs.values()
        drawn = np.bincount(LABELS[np.ravel([step[name] for step in steps])])
        assert len(records) == epochs
        assert sum(record["drawn"] for record in records).tolist() == drawn[drawn > 0].tolist()
        assert all("loss" in record for record in records)


@pytest.mark.parametrize("seed", [None, 3])
def test_two_domains_of_one_size_are_not_paired_for_ever(seed):
    sets, options = {"a": numbered(), "b": numbered()}, {"batch_size": 6, "seed": seed}
    data = partial(ls.SamplingDataModule, sets, **options)
    own = Own(lambda *_: {name: ls.SamplingLoader(sets[name], **options) for name in sets})
    steps = fit(data(), Paired())
    assert not any(step["a"] == step["b"] for step in steps)
    assert fit(own, Paired()) == steps
    assert next(iter(data().train_dataloader()["b"]))[0].tolist() == steps[0]["b"]


def test_a_resume_adopts_the_saved_seeds(tmp_path, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "5")
    steps = fit(two_sets(), Paired(), callbacks=[saver := SaveEverywhere(tmp_path)])
    monkeypatch.delenv("PL_GLOBAL_SEED")
    path, done = saver.saved[3][:2]
    assert fit(two_sets(), Paired(), path) == steps[done:]


def test_a_mapping_of_one_set_keeps_its_name():
    data = ls.SamplingDataModule({"a": numbered()}, sampler=SAMPLERS["priority"], batch_size=6)
    fit(data, Paired())
    assert data.parts["a"].sampler.class_difficulty().min() < 1


def test_losses_that_name_no_loader_do_not_feed_two_samplers():
    class Bare(Paired):
        def training_step(self, batch, batch_idx):
            return {"loss": self.weight**2, "per_sample_loss": self.losses(batch["a"])}

    sets = {"a": numbered(), "b": numbered()}
    with pytest.raises(ls.SamplingError, match=r"\{'a': losses, "):
        fit(ls.SamplingDataModule(sets, sampler=SAMPLERS["priority"], batch_size=6), Bare())


def test_an_unlabelled_set_has_a_preview_and_its_own_collation():
    sets = {"a": numbered(), "b": ls.ArrayDataset(np.random.default_rng(0).normal(size=(30, 4)))}
    data = ls.SamplingDataModule(sets, numbered(), batch_size=6, collate_fn={"b": len})
    assert data.preview()["b"].names == ["all"]
    assert "\n\nb: ShuffleSampler" in str(data.preview())
    first = {name: next(iter(loader)) for name, loader in data.train_dataloader().items()}
    assert (len(first["a"]), first["b"], len(next(iter(data.val_dataloader())))) == (2, 6, 2)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(7))


def test_what_cannot_be_right_is_refused():
    with pytest.raises(ls.SamplingError, match="has no length"):
        fit(Own(lambda ours, _: {0: ours, "plain": DataLoader(Stream())}), Paired())
    with pytest.raises(ls.SamplingError, match="'max_size' cannot be resumed"):
        fit(Own(lambda *loaders: CombinedLoader(list(loaders), "max_size")), Paired())
    with pytest.raises(ls.SamplingError, match="batch_size names 'b', but the sets are 'a'"):
        ls.SamplingDataModule({"a": numbered()}, batch_size={"b": 2}).setup("fit")
    with pytest.raises(ls.SamplingError, match="In the training set 'b': Give exactly one"):
        ls.SamplingDataModule({"a": numbered(), "b": numbered()}, batch_size={"a": 2}).setup("fit")
    with pytest.raises(ls.SamplingError, match="'train', 'test' look like splits"):
        ls.SamplingDataModule({"train": numbered(), "test": numbered()}, batch_size=2).setup("fit")

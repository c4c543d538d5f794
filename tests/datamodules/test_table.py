from functools import partial

import pytest
import torch

import lightning_sampling as ls
from tests.data.tables.helpers import CLEAN, claims, contents, module, saved
from tests.helpers import Recorder, make_trainer


def parts(data, frame):
    return [frame.iloc[data.rows(split)] for split in ("train", "val", "test")]


def test_splits(tmp_path):
    frame = claims(240).assign(part=["Train", "train", "valid", "test"] * 60)
    make = partial(module, saved(tmp_path, frame.to_csv(index=False)))
    assert [(part.outcome == "fraud").sum() for part in parts(make(), frame)] == [28, 6, 6]
    by_group = parts(make(group="patient"), frame)
    assert sum(part.patient.nunique() for part in by_group) == 80
    assert all(part.outcome.nunique() == 2 for part in by_group)
    train, val, test = parts(make(time="filed"), frame)
    assert train.filed.max() < val.filed.min() <= val.filed.max() < test.filed.min()
    assert [set(part.part.str.lower()) for part in parts(make(split="part"), frame)] == [
        {"train"},
        {"valid"},
        {"test"},
    ]
    with pytest.raises(ls.SamplingError, match="groups are in two splits"):
        make(split="part", group="patient").setup("fit")


def test_a_separate_test_file(tmp_path):
    test_path = saved(tmp_path, claims().iloc[:12, ::-1].to_csv(index=False, sep=";"), "test.csv")
    data = module(saved(tmp_path, CLEAN), test_path=str(test_path))
    assert [len(data.dataset(split)) for split in ("train", "val", "test")] == [50, 10, 12]
    assert torch.equal(data.dataset("test")[3][0], data.dataset("train").dataset[3][0])


def test_strata_and_sources_from_columns(tmp_path):
    path = saved(tmp_path, claims(240).to_csv(index=False))
    crossed = module(path, strata="urgent", sampler=ls.ClassBalancedSampler).preview()
    assert crossed.shares == pytest.approx([0.25] * 4)
    assert (
        module(path, source="city", sampler=partial(ls.ConcatSampler, power=0))
        .train_dataloader()
        .sampler.names[2]
        == "paris"
    )


def test_a_subclass_finds_the_saved_preprocessing(tmp_path):
    class Mine(ls.TableDataModule):
        pass

    class Passing(Recorder):
        def training_step(self, batch):
            return self.weight**2

        def predict_step(self, batch):
            return batch[0]

    path, trainer = saved(tmp_path, CLEAN), make_trainer(limit_val_batches=0)
    trainer.fit(Passing(), data := module(path))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    later = Mine(predict_path=str(path), batch_size=99)
    [features] = make_trainer().predict(Passing(), later, ckpt_path=tmp_path / "a.ckpt")
    assert features.tolist() == contents(data)[0][0]

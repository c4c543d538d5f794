from functools import partial

import pytest
import torch
import yaml
from lightning.pytorch import LightningDataModule
from lightning.pytorch.loggers import CSVLogger
from omegaconf import OmegaConf

import lightning_sampling as ls
from tests.helpers import Recorder, SaveEverywhere, data_module, fit, numbered


class Own(LightningDataModule):
    def __init__(self, sampler):
        super().__init__()
        self.save_hyperparameters()

    def train_dataloader(self):
        return ls.SamplingLoader(
            numbered(), self.hparams.sampler, trainer=self.trainer, batch_size=6
        )


@pytest.mark.parametrize(
    "sampler",
    [
        {"name": "priority", "update_every": 2},
        {"name": "ratio", "ratio": ls.Stages({0: 1, 0.5: 2})},
        OmegaConf.create({"_target_": "lightning_sampling.ClassBalancedSampler", "mix": [0, 1]}),
        ls.ClassPrioritySampler,
        partial(ls.ClassPrioritySampler, mix=ls.Triangle(bend=2), update_every=2),
        partial(ls.RatioSampler, ratio=ls.Stages({0: 1, 0.5: 2}, blend=True)),
        partial(ls.WeightedSampler.inverse_frequency, replacement=True),
    ],
)
def test_a_saved_sampler_loads_as_plain_data_and_resumes(sampler, tmp_path):
    saver = SaveEverywhere(tmp_path, ["batch_end"])
    unbroken = fit(Own(sampler), callbacks=[saver], limit_val_batches=0)
    path, done = saver.saved[6]
    assert (
        type(torch.load(path, weights_only=True)["datamodule_hyper_parameters"]["sampler"]) is dict
    )
    for data in (Own(sampler), Own.load_from_checkpoint(path)):
        assert fit(data, None, path, limit_val_batches=0) == unbroken[done:]


def logged(data, folder, model=None):
    fit(data, model, logger=CSVLogger(folder), max_steps=1, limit_val_batches=0)
    return {
        k: v
        for file in folder.rglob("hparams.yaml")
        for k, v in yaml.safe_load(file.read_text()).items()
    }


def test_our_datamodules_log_the_samplers_settings_beside_the_models(tmp_path):
    class Tuned(Recorder):
        def __init__(self, sampler="its own"):
            super().__init__()
            self.save_hyperparameters()

    found = logged(data_module("hard"), tmp_path, Tuned())
    expected = {"name": "RatioSampler", "ratio": 0.7, "focus": 0.7, "global_batch_size": 6}
    assert {key: found[f"sampler/{key}"] for key in expected} == expected
    assert found["sampler"] == "its own"
    assert "sampler/rank" not in found


def test_several_sets_take_one_named_sampler_or_one_each(tmp_path):
    sets = {"a": numbered(), "b": numbered()}
    for sampler, second in [({"name": "ratio"}, "Ratio"), ({"a": "ratio"}, "Shuffle")]:
        data = ls.SamplingDataModule(sets, sampler=sampler, batch_size=6)
        data.setup()
        names = [data.hparams_initial[f"{name}/sampler/name"] for name in sets]
        assert names == ["RatioSampler", f"{second}Sampler"]


def test_a_subclass_may_keep_its_hyperparameters_from_the_logger(tmp_path):
    class Private(ls.SamplingDataModule):
        def __init__(self, token="secret"):
            super().__init__(numbered(), batch_size=6)
            self.save_hyperparameters(logger=False)

    assert not logged(Private(), tmp_path)

"""What a Hydra application of the user's own gives us, with no `_convert_`."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from omegaconf import OmegaConf

import lightning_sampling as ls
from tests.helpers import LABELS, ROOT, numbered


def both_ways(config, *arguments):
    return [instantiate(config, *arguments, _convert_=how) for how in ("none", "all")]


def test_a_tables_lists(tmp_path):
    rows = np.arange(60)
    columns = {"key": rows, "x": np.where(rows % 9, rows % 7, -999), "site": rows % 3, "y": LABELS}
    pd.DataFrame(columns).to_csv(path := tmp_path / "table.csv", index=False)
    options = {"id": ["key"], "missing": ["-999"], "categorical": ["site"], "strata": ["site"]}
    config = {"_target_": ls.TableDataModule, "path": str(path), "label": "y", **options}
    raw, converted = both_ways(config)
    assert torch.equal(*(data.dataset("train")[0][0] for data in (raw, converted)))
    assert list(raw.identifiers("test")) == ["key"]
    assert raw.whole.dataset.arrays[0].min() > -3
    torch.save(raw.state_dict(), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == converted.state_dict()


@pytest.mark.parametrize(
    "sampler",
    [
        {"_target_": "RatioSampler", "ratio": {0: 1, 1: 2, 2: 1}, "within": ["groups", "sources"]},
        {"_target_": "ClassBalancedSampler", "mix": [0, 1], "ignore": [2]},
        {"_target_": "ConcatSampler", "weights": [1, 2, 3], "bucket_by": list(range(60))},
        {"_target_": "ConcatSampler", "samples_per_subset": {0: 5, 1: 10, 2: 5}},
        {"_target_": "RepeatFactorSampler", "threshold": 0.5, "groups": [0, 1] * 30},
        {
            "_target_": "RatioSampler",
            "ratio": {"_target_": "lightning_sampling.Stages", "stages": {0: 1, 0.5: 3}},
            "epochs": 2,
        },
    ],
)
def test_a_samplers_lists_and_mappings(sampler):
    sampler = sampler | {"_target_": f"lightning_sampling.{sampler['_target_']}", "_partial_": True}
    config = {"_target_": ls.SamplingDataModule, "sampler": sampler, "batch_size": 4}
    modules = both_ways(config | {"labels": LABELS.tolist()}, numbered())
    modules.append(
        ls.SamplingDataModule(numbered(), sampler=OmegaConf.create(sampler), batch_size=4)
    )
    raw, converted, uninstantiated = (data.train_dataloader().sampler for data in modules)
    assert list(raw) == list(converted) == list(uninstantiated)
    assert repr(raw.state_dict()) == repr(converted.state_dict())


def test_lists_of_datasets_and_of_arguments():
    part = {"_target_": "tests.helpers.numbered"}
    config = {"_target_": ls.SamplingDataModule, "val": [part, part], "batch_size": 4}
    assert instantiate(config).names("val") == ["0", "1"]
    config = {"_target_": ls.per_file, "files": ["a", "b"], "size": [2, 3]}
    assert len(instantiate(config, lambda path, size: range(size))) == 5


def test_the_search_path_adds_the_samplers_alone():
    with initialize_config_dir(str(ROOT / "examples/projects"), version_base="1.3"):
        config = compose("hydra_app", ["sampler=ratio", "sampler.ratio=3"])
        assert compose("hydra_app", ["+model=cnn"]).model == "cnn"  # A value, and no group.
    loader = instantiate(config.data, numbered()).train_dataloader()
    assert {int((y == 0).sum()) for _, y in loader} == {6}

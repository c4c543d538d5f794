from typing import get_args

import pytest

import lightning_sampling as ls
from lightning_sampling.loading.naming import Preset
from tests.helpers import ROOT, numbered


def batches(sampler):
    return list(ls.SamplingLoader(numbered(), sampler, batch_size=8).sampler)


@pytest.mark.parametrize(
    "named",
    [
        {"name": "ratio", "ratio": 3},
        {"name": "RatioSampler", "ratio": 3},
        {"name": "lightning_sampling.samplers.ratio.RatioSampler", "ratio": 3},
        {"class_path": "lightning_sampling.RatioSampler", "init_args": {"ratio": 3}},
        {"_target_": "lightning_sampling.RatioSampler", "_partial_": True, "ratio": 3},
    ],
)
def test_every_form_names_the_same_sampler(named):
    assert batches(named) == list(ls.RatioSampler(numbered(), 3, batch_size=8))


@pytest.mark.parametrize("path", sorted((ROOT / "conf/sampler").iterdir()), ids=lambda p: p.stem)
def test_every_preset_has_a_name(path):
    assert path.stem in get_args(Preset)
    assert len(ls.SamplingLoader(numbered(), path.stem, batch_size=8)) > 0


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("balance", "names no sampler. Use a preset .'balanced'"),
        ({"name": "builtins.print"}, "names no sampler"),
        ({"name": "Collate"}, "names no sampler"),
        ({"name": "balanced", "mix": {"name": "builtins.print"}}, "names no schedule"),
        ({"name": "ratio", "ration": 3}, "has no option 'ration'"),
        ({"ratio": 3}, "'name': 'RatioSampler'"),
    ],
)
def test_bad_names(named, message):
    with pytest.raises(ls.SamplingError, match=message):
        batches(named)

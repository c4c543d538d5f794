import pickle
import re
import sys

import pytest
import yaml
from lightning.pytorch import LightningDataModule
from lightning.pytorch.cli import LightningCLI

import lightning_sampling as ls
from tests.helpers import LABELS, ROOT, Recorder, numbered

RATIO = {"class_path": "lightning_sampling.RatioSampler", "init_args": {"ratio": 3}}
DATAMODULES = [name for name in ls.__all__ if name.endswith("DataModule")]
SAMPLERS = [
    name
    for name in ls.__all__
    if name.endswith("Sampler")
    and name not in ("EvaluationSampler", "GlobalBatchSampler", "ClassSampler")
]


def parsed(sampler, *arguments, kind=ls.SamplingDataModule, **options):
    config = yaml.safe_dump({"data": {"sampler": sampler, "batch_size": 20, **options}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["cli.py"])
        return LightningCLI(
            Recorder,
            kind,
            args=["--config", config, *arguments],
            run=False,
            seed_everything_default=0,
        ).datamodule


def built(data, **options):
    return data.sampler_factory(numbered(), batch_size=20, **options)


@pytest.mark.parametrize("name", DATAMODULES)
def test_every_datamodule_takes_a_class_path_and_an_override(name):
    options = {"sources": {"only": [0]}} if name == "MultiSourceDataModule" else {}
    flags = "--data.sampler.ratio=9", "--data.num_workers=2", "--data.persistent_workers=true"
    data = parsed(RATIO, *flags, kind=getattr(ls, name), **options)
    assert built(data).class_probabilities()[0] == pytest.approx(0.9)
    assert data.loader_options == {"num_workers": 2, "persistent_workers": True}
    assert pickle.loads(pickle.dumps(data.sampler_factory)).func is ls.RatioSampler  # For spawn.


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_sampler_has_the_defaults_that_it_has_in_python(name):
    options = {"RepeatFactorSampler": {"threshold": 0.3}, "ConcatSampler": {"power": 0.5}}
    options = options.get(name, {})
    data = parsed({"class_path": name, "init_args": options})
    assert list(built(data)) == list(getattr(ls, name)(numbered(), batch_size=20, **options))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("linear", "linear"),
        ([0, 0.5], [0, 0.5]),
        ({"class_path": "lightning_sampling.Linear", "init_args": {"bend": 4}}, ls.Linear(4)),
        ({"class_path": "lightning_sampling.Switch"}, ls.Switch()),
    ],
)
def test_schedules(given, meant):
    data = parsed({"class_path": "ClassBalancedSampler", "init_args": {"mix": given}})
    ours, theirs = built(data), ls.ClassBalancedSampler(LABELS, mix=meant, batch_size=20)
    ours.epochs = theirs.epochs = 3
    assert [list(ours) for _ in range(3)] == [list(theirs) for _ in range(3)]


def test_the_manuals_stages():
    page = (ROOT / "docs/existing-projects.md").read_text()
    config = yaml.safe_load(re.search(r"```yaml cli\n(.*?)```", page, re.DOTALL)[1])
    sampler = built(parsed(config["data"]["sampler"]), epochs=2)
    assert [{sum(LABELS[rows] == 0) for rows in sampler} for _ in range(2)] == [{18}, {10}]


@pytest.mark.parametrize(
    ("sampler", "flags", "share"),
    [
        ("ratio", [], 0.5),
        (None, ["--data.sampler=RatioSampler", "--data.sampler.ratio=3"], 0.75),
        (RATIO, ["--data.sampler.ratio={0: 2, 1: 1, 2: 1}"], 0.5),
    ],
)
def test_other_ways_to_name_it(sampler, flags, share):
    assert built(parsed(sampler, *flags)).class_probabilities()[0] == pytest.approx(share)


@pytest.mark.parametrize("given", [["ratio", "--data.sampler.ratio=9"], [{"name": "ratio"}]])
def test_what_it_could_not_save_is_refused(given):
    with pytest.raises(SystemExit):
        parsed(*given)


def test_the_printed_config_lists_the_options_and_reads_back(capsys):
    with pytest.raises(SystemExit):
        parsed(RATIO, "--data.sampler.ratio=9", "--print_config")
    printed = yaml.safe_load(capsys.readouterr().out)["data"]["sampler"]
    assert printed["init_args"].keys() >= {"ratio", "steps_per_epoch", "ignore"}
    assert built(parsed(printed)).class_probabilities()[0] == pytest.approx(0.9)


class Own(LightningDataModule):
    def __init__(self, batch_size: int, sampler: ls.SamplerLike = None):
        super().__init__()
        self.save_hyperparameters()
        self.given = sampler


def test_a_users_own_datamodule_by_argument_and_by_hyperparameter():
    data = parsed(RATIO, kind=Own)
    for sampler in (data.given, data.hparams.sampler):
        loader = ls.SamplingLoader(numbered(), sampler, batch_size=20)
        assert {int((y == 0).sum()) for _, y in loader} == {15}

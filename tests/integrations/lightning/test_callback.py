from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SAMPLERS,
    Recorder,
    data_module,
    fit,
    make_trainer,
    numbered,
)


@pytest.mark.parametrize(
    "options",
    [
        {"use_distributed_sampler": False},
        {"precision": "bf16-mixed"},
        {"num_sanity_val_steps": -1},
        {"callbacks": [ls.SamplingCallback()]},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("sampler", ["priority", "validated"])
def test_settings_that_change_nothing(sampler, options):
    assert fit(data_module(sampler), **options) == fit(data_module(sampler))


def test_fast_dev_run():
    assert fit(data_module("ratio"), fast_dev_run=3) == fit(data_module("ratio"))[:3]


def test_the_callback_attaches_once_and_first():
    mine = ls.SamplingCallback()
    trainer = make_trainer(callbacks=[ls.SamplingMonitor(), mine])
    trainer.fit(Recorder(), data_module())
    trainer.validate(Recorder(), data_module(), verbose=False)
    assert (
        [c for c in trainer.callbacks if isinstance(c, ls.SamplingCallback)]
        == trainer.callbacks[:1]
        == [mine]
    )


def test_schedules_span_max_steps():
    data = data_module("progressive")
    fit(data, max_epochs=-1, max_steps=13, accumulate_grad_batches=2)
    assert data.sampler.epochs == 3


def test_the_callback_serves_a_plain_dataloader():
    model, sampler = Recorder(), SAMPLERS["priority"](LABELS, batch_size=6)
    make_trainer(callbacks=[ls.SamplingCallback()]).fit(
        model, DataLoader(numbered(), batch_sampler=sampler)
    )
    assert model.batches == fit(data_module())


class Manual(Recorder):
    def __init__(self, reports=True):
        super().__init__()
        self.automatic_optimization, self.reports = False, reports

    def training_step(self, batch, batch_idx):
        outputs = super().training_step(batch, batch_idx)
        self.manual_backward(outputs.pop("loss"))
        self.optimizers().step()
        return outputs if self.reports else None


def test_manual_optimisation():
    assert fit(data_module(), Manual()) == fit(data_module())


class Reporting(Recorder):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def training_step(self, batch, batch_idx):
        return self.change(super().training_step(batch, batch_idx), batch_idx)


@pytest.mark.filterwarnings("ignore:`training_step` returned `None`")
def test_a_step_that_returns_none_is_skipped():
    data = data_module()
    assert len(fit(data, Reporting(lambda outputs, step: outputs if step % 2 else None))) == 20
    assert data.sampler.non_finite_count == 0
    assert data.sampler.class_difficulty().min() < 1


@pytest.mark.parametrize(
    "model",
    [
        Reporting(lambda outputs, _: outputs["loss"]),
        Reporting(lambda o, _: o | {"per_sample_loss": o["loss"]}),
        Manual(reports=False),
    ],
)
def test_a_model_without_per_sample_loss_fails_on_its_first_batch(model):
    with pytest.raises(ls.SamplingError, match='"per_sample_loss": losses'):
        fit(data_module(), model)
    assert len(model.batches) == 1


def test_a_plain_dataloader_follows_the_trainers_epochs():
    model, loader = (
        Recorder(),
        DataLoader(numbered(), batch_sampler=ls.ShuffleSampler(LABELS, batch_size=6)),
    )
    make_trainer(limit_train_batches=2).fit(model, loader)
    assert model.batches == fit(data_module("shuffle"), limit_train_batches=2)


def test_classes_that_limit_val_batches_never_reaches_are_not_favoured():
    sampler = partial(ls.ClassPrioritySampler, source="validation", mix=1, combine="multiply")

    class Even(Recorder):
        def losses(self, batch):
            return torch.full((len(batch[0]),), 0.1)

    data = ls.SamplingDataModule(
        numbered(), numbered(np.sort(LABELS)), sampler=sampler, batch_size=6
    )
    fit(data, Even(), limit_val_batches=2)
    assert data.sampler.class_probabilities() == pytest.approx([1 / 3] * 3)


def test_validation_feedback_reaches_crossed_labels():
    class HardSite(Recorder):
        def losses(self, batch):
            return 1.0 + 9 * (batch[0] % 2) * (batch[1] == 0)

    crossed = ls.cross_labels(LABELS, np.arange(60) % 2)
    fit(
        data := data_module("validated", labels=crossed, val_labels=crossed.take(np.arange(21))),
        HardSite(),
    )
    assert data.sampler.classes[data.sampler.class_probabilities().argmax()] == (0, 1)
    with pytest.raises(ls.SamplingError, match="give val_labels="):
        fit(data_module("validated", labels=crossed))

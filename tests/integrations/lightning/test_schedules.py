"""Schedules span the run that really takes place."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import seed_everything

import lightning_sampling as ls
from tests.helpers import (
    SAMPLERS,
    Recorder,
    SaveEverywhere,
    check_every_resume,
    data_module,
    fit,
    numbered,
)

RARE = (np.arange(600) % 10 == 0).astype(int)


def switching(sampler=ls.ClassBalancedSampler, mix="switch", **options):
    factory = partial(sampler, mix=mix, **options)
    return ls.SamplingDataModule(numbered(RARE), sampler=factory, batch_size=10)


def rare_in(batches):
    return [int(RARE[rows].sum()) for *_, rows in batches]


def test_a_smaller_max_steps_beside_max_epochs():
    batches = fit(switching(steps_per_epoch=4), max_epochs=100, max_steps=20)
    assert rare_in(batches) == [1] * 12 + [5] * 8


@pytest.mark.filterwarnings("ignore:`max_epochs` was not set")
def test_a_bare_trainer_has_no_length_but_a_chosen_thousand_has():
    class Stopping(Recorder):
        def on_train_epoch_end(self):
            self.trainer.should_stop = True

    with pytest.raises(ls.SamplingError, match="needs the length of the run"):
        fit(switching(), Stopping(), max_epochs=None)
    fit(data := switching(), Stopping(), max_epochs=1000)
    assert data.sampler.epochs == 1000
    fit(data := switching(ls.ClassPrioritySampler, mix=None), Stopping(), max_epochs=None)
    assert data.sampler.prior_probabilities().tolist() == [0.5, 0.5]


def test_a_thousand_epochs_are_refused_where_they_may_be_lightnings_own():
    loader = ls.SamplingLoader(numbered(), SAMPLERS["progressive"], batch_size=6)
    with pytest.raises(ls.SamplingError, match=r"pass epochs=.*max_epochs=1000 does not count"):
        fit(loader, max_epochs=1000)


class Adversarial(Recorder):
    def __init__(self, critic_steps):
        super().__init__()
        self.automatic_optimization, self.critic_steps = False, critic_steps

    def training_step(self, batch, batch_idx):
        super().training_step(batch, batch_idx)
        generator, critic = self.optimizers()
        for optimiser in [generator] + [critic] * self.critic_steps:
            optimiser.step()

    def configure_optimizers(self):
        return [torch.optim.SGD(self.parameters(), lr=0.1) for _ in range(2)]


@pytest.mark.parametrize("critic_steps", [1, 3])
def test_several_optimisers_under_max_steps(critic_steps):
    limits = {"max_epochs": -1, "max_steps": 20 * (1 + critic_steps)}
    batches = fit(switching(steps_per_epoch=4), Adversarial(critic_steps), **limits)
    assert rare_in(batches) == [1] * 12 + [5] * 8


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        ({"max_epochs": 1}, 60),
        ({"max_steps": 20}, 20),
        ({"max_epochs": 1, "limit_train_batches": 0.5}, 30),
    ],
)
def test_a_run_of_one_epoch_moves_by_step(limits, steps):
    monitor = ls.SamplingMonitor()
    assert rare_in(fit(switching(), callbacks=[monitor], **limits)) == (
        [1] * (steps * 6 // 10) + [5] * (steps * 4 // 10)
    )
    assert monitor.history[0]["target_share"] == pytest.approx([0.74, 0.26])


def test_a_long_lone_epoch_ramps_and_keeps_its_guarantees():
    sampler = ls.ClassBalancedSampler(
        RARE, mix="linear", epochs=1, batch_size=10, steps_per_epoch=999
    )
    assert sampler.class_probabilities() == pytest.approx([0.7, 0.3], abs=0.002)
    drawn = np.array(list(sampler))
    assert RARE[drawn].reshape(3, -1).mean(axis=1) == pytest.approx(
        [1 / 6, 0.3, 13 / 30], abs=0.005
    )
    uses = np.bincount(drawn.ravel())
    assert np.ptp(uses[RARE == 0]) <= 1 >= np.ptp(uses[RARE == 1])


@pytest.mark.parametrize("sampler", ["progressive", "priority"])
def test_a_lone_epoch_resumes_exactly(tmp_path, sampler):
    check_every_resume(tmp_path, partial(data_module, sampler), max_epochs=1)


def test_seed_everything_sets_the_order_and_a_resume_keeps_it(tmp_path):
    def seeded(seed, **options):
        seed_everything(seed, verbose=False)
        return fit(data_module(), **options)

    saver = SaveEverywhere(tmp_path, ["batch_end"])
    first = seeded(1, callbacks=[saver])
    assert seeded(2) != first == fit(data_module(seed=1))
    assert seeded(2, ckpt_path=saver.saved[3][0]) == first[4:]

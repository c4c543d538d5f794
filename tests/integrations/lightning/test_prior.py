from functools import partial

import numpy as np
import pytest
import torch

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SAMPLERS,
    Recorder,
    data_module,
    fit,
    numbered,
)


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "hard"])
def test_the_prior_is_what_was_drawn(sampler):
    class Expecting(Recorder):
        expected = 0

        def training_step(self, batch, batch_idx):
            prior = ls.ClassPrior.of(self.trainer)
            assert prior.natural.tolist() == pytest.approx(np.bincount(LABELS) / 60)
            self.expected += prior.drawn.numpy() * 6
            return super().training_step(batch, batch_idx)

    model = Expecting()
    drawn = np.bincount(
        LABELS[np.ravel([rows for *_, rows in fit(data_module(sampler), model, max_epochs=5)])]
    )
    assert drawn == pytest.approx(model.expected, abs=5)


def test_where_focus_shifts_the_classes_of_a_stratum_its_weights_restore_the_prior():
    class Counting(Recorder):
        expected = drawn = weighted = 0

        def training_step(self, batch, batch_idx):
            self.expected += ls.ClassPrior.of(self.trainer).drawn.numpy() * 60
            self.drawn += np.bincount(batch[-1], minlength=3)
            self.weighted += np.bincount(batch[-1], ls.BatchInfo.of(self.trainer).weights, 3)
            return {"loss": self.weight.sum(), "per_sample_loss": 0.01 + (batch[-1] == 2)}

    fit(data_module("hard", global_batch_size=60), model := Counting(), max_epochs=100)
    assert model.drawn[2] > 1.5 * model.expected[2]
    assert model.weighted == pytest.approx(model.expected, rel=0.05)


def test_prior_corrections():
    prior = ls.ClassPrior(drawn=torch.tensor([0.25, 0.75]), natural=torch.tensor([0.9, 0.1]))
    labels = torch.tensor([0, 1, 1, 1])
    assert (prior.importance_weights(labels) * labels).mean() == pytest.approx(0.1)
    logits = torch.zeros(4, 2, requires_grad=True)
    prior.logit_adjusted_loss(logits, labels).sum().backward()
    assert logits.grad.sum(dim=0).tolist() == pytest.approx([0, 0], abs=1e-6)


@pytest.mark.parametrize(
    "sampler",
    [
        partial(ls.WeightedSampler, np.where(np.arange(60) < 12, 30, 1)),
        partial(ls.ClassBalancedSampler, ls.cross_labels(LABELS, np.arange(60) < 12)),
        partial(ls.ConcatSampler, [12, 48], weights=[5, 1]),
    ],
)
def test_importance_weights_undo_any_sampler(sampler):
    class Estimating(Recorder):
        total = 0

        def training_step(self, batch, batch_idx):
            weights = ls.ClassPrior.of(self.trainer).importance_weights(batch[1])
            self.total += (weights * (batch[0] < 12)).mean().item()
            return super().training_step(batch, batch_idx)

    model, data = Estimating(), ls.SamplingDataModule(numbered(), sampler=sampler, batch_size=30)
    assert len(fit(data, model, max_epochs=20)) == 40
    assert model.total / 40 == pytest.approx(0.2, abs=0.005)


def test_the_prior_does_not_make_torch_compile_start_again():
    graphs = []

    class Compiled(Recorder):
        @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
        def adjusted(self, labels):
            prior = ls.ClassPrior.of(self.trainer)
            losses = prior.logit_adjusted_loss(self.weight.expand(6, 3), labels)
            return losses * prior.importance_weights(labels)

        def training_step(self, batch, batch_idx):
            self.adjusted(batch[1])
            return super().training_step(batch, batch_idx)

    with torch._dynamo.config.patch(error_on_recompile=True):
        fit(data_module(), Compiled())
    assert len(graphs) == 1


def test_an_ignore_label_is_no_class_of_the_prior():
    class Looking(Recorder):
        def on_train_batch_end(self, *_):
            self.prior = ls.ClassPrior.of(self.trainer)

    labels = np.repeat([0, 1, -100], [40, 10, 10])
    fit(
        ls.SamplingDataModule(numbered(labels), sampler=ls.RatioSampler, batch_size=6),
        model := Looking(),
    )
    assert model.prior.drawn.tolist() == [0.5, 0.5]
    assert model.prior.natural.tolist() == pytest.approx([0.8, 0.2])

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
)


@pytest.mark.parametrize("sampler", SAMPLERS)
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


def test_prior_corrections():
    prior = ls.ClassPrior(drawn=torch.tensor([0.25, 0.75]), natural=torch.tensor([0.9, 0.1]))
    labels = torch.tensor([0, 1, 1, 1])
    assert (prior.importance_weights(labels) * labels).mean() == pytest.approx(0.1)
    logits = torch.zeros(4, 2, requires_grad=True)
    prior.logit_adjusted_loss(logits, labels).sum().backward()
    assert logits.grad.sum(dim=0).tolist() == pytest.approx([0, 0], abs=1e-6)

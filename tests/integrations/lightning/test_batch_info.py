from functools import partial

import numpy as np
import pytest
import torch

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    Recorder,
    SaveEverywhere,
    check_every_resume,
    data_module,
    fit,
    numbered,
)

LENGTHS = 1 + np.arange(60) * 7 % 23


class Informed(Recorder):
    def __init__(self):
        super().__init__()
        self.seen = []

    def training_step(self, batch, batch_idx):
        info = ls.BatchInfo.of(self.trainer)
        assert torch.equal(info.indices, batch[0])
        assert torch.equal(info.sources, batch[1])
        self.seen.append((batch[0], info.weights, info.importance_weights, info.usual_tokens))
        return super().training_step(batch, batch_idx) | {"per_sample_loss": batch[0] / 2}


def by_length(samples):
    samples = sorted(samples, key=lambda sample: LENGTHS[sample[0]])
    return torch.utils.data.default_collate(samples)


@pytest.mark.parametrize(
    ("size", "error"),
    [
        ({"batch_size": 6}, 1e-6),
        ({"max_tokens": 50, "bucket_window": 300}, 1e-6),
        ({"max_tokens": 50}, 0.002),  # Several windows, each with a usual size of its own.
    ],
)
def test_weights_make_unequal_batches_count_each_sample_alike(size, error):
    sampler = partial(ls.ConcatSampler, power=0, bucket_by=LENGTHS, steps_per_epoch=300, **size)
    model, monitor = Informed(), ls.SamplingMonitor()
    data = ls.SamplingDataModule(numbered(), sampler=sampler, collate_fn=by_length)
    fit(data, model, max_epochs=1, callbacks=[monitor])
    drawn = torch.cat([rows for rows, *_ in model.seen]).numpy()
    weighed, natural = (
        np.mean([(LENGTHS[step[0].tolist()] * step[at].numpy()).mean() for step in model.seen])
        for at in (1, 2)
    )
    assert weighed == pytest.approx(LENGTHS[drawn].mean(), rel=error)
    assert natural == pytest.approx(LENGTHS.mean(), rel=0.02)
    tokens = np.mean([LENGTHS[rows.tolist()].sum() / usual for rows, *_, usual in model.seen])
    assert tokens == pytest.approx(1, rel=0.1)
    record = monitor.history[0]
    assert record["loss"] == pytest.approx([drawn[LABELS[drawn] == c].mean() / 2 for c in range(3)])
    assert record["drawn"].tolist() == np.bincount(LABELS[drawn]).tolist()
    assert record["tokens"][0] == LENGTHS[drawn].sum()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "sampler",
    [
        partial(ls.ShuffleSampler, max_tokens=150, bucket_window=2),
        partial(ls.ClassPrioritySampler, max_tokens=150, update_every=2, within=LENGTHS % 4),
        partial(ls.ClassPrioritySampler, batch_size=12, update_every=2),
    ],
)
def test_length_options_resume_from_anywhere(tmp_path, sampler, workers):
    sampler = partial(sampler, bucket_by=LENGTHS)
    data = partial(ls.SamplingDataModule, numbered(), sampler=sampler, num_workers=workers)
    check_every_resume(tmp_path, data)


def test_the_monitors_losses_survive_a_resume(tmp_path):
    saver, monitors = SaveEverywhere(tmp_path), [ls.SamplingMonitor() for _ in range(2)]
    fit(data_module("ratio"), callbacks=[monitors[0], saver])
    fit(data_module("ratio"), None, saver.saved[3][0], callbacks=[monitors[1]])
    assert np.array_equal(monitors[0].history[0]["loss"], monitors[1].history[0]["loss"])


def test_a_validation_step_is_not_told_of_a_training_batch():
    class Asking(Recorder):
        def validation_step(self, batch, batch_idx):
            ls.BatchInfo.of(self.trainer)

    with pytest.raises(ls.SamplingError, match="call it in training_step"):
        fit(data_module("ratio"), Asking(), num_sanity_val_steps=0)


@pytest.mark.parametrize("sampler", [ls.WeightedSampler.inverse_density, None])
def test_a_continuous_target_is_reported_by_range(sampler):
    prices = np.append(np.linspace(0, 1, 50), np.linspace(9, 10, 10))
    dataset = ls.ArrayDataset(np.arange(60), LABELS, columns={"price": prices})
    data = ls.SamplingDataModule(dataset, sampler=sampler, labels="price", batch_size=6)
    preview, monitor = data.preview(), ls.SamplingMonitor()
    assert (preview.kind, preview.counts[0]) == ("range", 50)
    assert (preview.shares[0] < 0.8) == (sampler is not None)
    steps = fit(data, max_epochs=1, callbacks=[monitor])
    assert monitor.history[0]["drawn"][0] == sum(row < 50 for *_, rows in steps for row in rows)

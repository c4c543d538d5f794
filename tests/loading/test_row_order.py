"""Losses reach the right samples when `collate_fn` rearranges its batch."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import lightning_sampling as ls
from lightning_sampling.loading.row_order import marks_of, row_order
from tests.helpers import LABELS, Recorder, fit

# Each sentence is a start token, and then its own row number some times.
SENTENCES = [(torch.tensor([0] + [row] * (1 + row * 7 % 5)), int(LABELS[row])) for row in range(60)]


def padded(samples):
    return pad_sequence([x for x, _ in samples], True), torch.tensor([y for _, y in samples])


def by_length(samples):
    return padded(sorted(samples, key=lambda sample: -len(sample[0])))


def in_place(samples):
    samples.sort(key=lambda sample: len(sample[0]))
    return padded(samples)


def by_tensor(samples):
    order = torch.tensor([len(x) for x, _ in samples]).argsort(descending=True)
    return tuple(field[order] for field in padded(samples))


def without_labels(samples):
    return (by_length(samples)[0],)


class ByRow(Recorder):
    def losses(self, batch):
        return batch[0][:, 1] / 30


@pytest.mark.parametrize("source", ["train", "validation"])
@pytest.mark.parametrize(
    ("collate", "workers"),
    [(by_length, 0), (by_length, 1), (in_place, 0), (by_tensor, 0), (without_labels, 0)],
)
def test_a_sorting_collate_gives_the_feedback_of_a_plain_one(collate, workers, source):
    def learned(collate, workers):
        sampler = partial(ls.ClassPrioritySampler, source=source)
        labels = {"labels": LABELS, "val_labels": LABELS, "num_workers": workers}
        data = ls.SamplingDataModule(
            SENTENCES, SENTENCES, sampler=sampler, batch_size=6, collate_fn=collate, **labels
        )
        fit(data, ByRow())
        return data.sampler.state_dict()["feedback"]

    torch.testing.assert_close(learned(collate, workers), learned(padded, 0))


@pytest.mark.parametrize(
    "collate",
    [
        default_collate,
        lambda samples: (default_collate(samples)[0], 1 - default_collate(samples)[1]),
        lambda samples: [field * 0.5 for field in default_collate(samples)],
        len,
    ],
)
def test_a_collate_that_changes_values_but_not_rows_is_left_alone(collate):
    samples = [(np.array([row, row + 0.5]), row % 2) for row in range(6)]
    assert row_order(marks_of(samples), collate(samples)) is None


@pytest.mark.parametrize("keeps_labels", [True, False])
def test_cutmix_is_not_taken_for_a_new_order(keeps_labels):
    samples = [(torch.rand(3, 16, 16), row % 2) for row in range(6)]
    images, labels = default_collate(samples)
    images[..., :9, :9] = images.roll(1, 0)[..., :9, :9]
    batch = (images, labels, labels.roll(1)) if keeps_labels else (images, labels * 0.7)
    assert row_order(marks_of(samples), batch) is None


def test_a_sorted_dict_of_token_lists_is_followed():
    samples = [{"ids": [101, row] + [5] * (row % 3), "name": "x"} for row in range(6)]
    order = sorted(range(6), key=lambda row: -len(samples[row]["ids"]))
    batch = {"ids": pad_sequence([torch.tensor(samples[row]["ids"]) for row in order], True)}
    assert row_order(marks_of(samples), batch).tolist() == order

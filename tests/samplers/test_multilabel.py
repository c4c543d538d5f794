import numpy as np
import pytest
import scipy.sparse
import torch

import lightning_sampling as ls
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import repeat_factors
from tests.samplers.helpers import TAGS, uses

HOT = np.array([[0 in row, 1 in row, False] for row in TAGS], np.uint8)


@pytest.mark.parametrize(
    "labels",
    [
        TAGS,
        [["AB"[c] for c in row] * 2 for row in TAGS],
        HOT,
        HOT.tolist(),
        torch.tensor(HOT),
        scipy.sparse.csr_array(HOT),
        scipy.sparse.coo_matrix(HOT),
    ],
)
def test_only_the_rare_image_repeats(labels):
    assert repeat_factors(find_multilabels(labels), 0.1) == pytest.approx([1] * 99 + [10**0.5])
    assert uses(ls.RepeatFactorSampler(labels, 0.1, rounding="ceil", batch_size=1)).tolist() == [
        1
    ] * 99 + [4]


def test_repeat_factors_are_right_on_average():
    sampler = ls.RepeatFactorSampler(TAGS, 0.1, batch_size=1)
    counts = [uses(sampler)[-1] for _ in range(60)]
    assert len(sampler) == 102
    assert set(counts) == {3, 4}
    assert np.mean(counts) == pytest.approx(10**0.5, abs=0.05)
    assert repeat_factors(find_multilabels(TAGS), 0.36, unlabelled="class")[0] == pytest.approx(2)


def test_cbgs_with_an_absent_class_shows_every_majority_sample():
    sampler = ls.CBGSSampler(HOT, batch_size=4)
    counts = uses(sampler, epochs=3)
    assert sampler.classes == [0, 1]
    assert counts[9:].min() >= 1
    assert counts[-1] == counts[9:-1].sum()


@pytest.mark.parametrize("form", [np.array, torch.tensor, lambda masks: list(np.array(masks))])
def test_masks_are_refused_with_the_cure(form):
    with pytest.raises(ls.SamplingError, match=r"segmentation mask.*np\.unique"):
        ls.RepeatFactorSampler(form([[[0, 1], [1, 2]]] * 4), 0.1, batch_size=2)

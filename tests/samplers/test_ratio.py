import numpy as np
import pytest

import lightning_sampling as ls
from tests.helpers import LABELS
from tests.samplers.helpers import BINARY, epoch, uses


def test_ratio_reads_decimals_exactly():
    assert (BINARY[epoch(ls.RatioSampler(BINARY, 0.6, batch_size=8))].sum(axis=1) == 5).all()


def test_ratio_below_one_sample_a_batch():
    assert BINARY[epoch(ls.RatioSampler(BINARY, 99, batch_size=4, steps_per_epoch=100))].sum() == 4


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (1 - BINARY, [0.75, 0.25]),
        (BINARY.astype(bool), [0.75, 0.25]),
        (np.where(BINARY, "abnormal", "normal"), [0.25, 0.75]),
        (ls.ArrayDataset(1 - BINARY, classes=["abnormal", "normal"]), [0.25, 0.75]),
        (ls.ArrayDataset(1 - BINARY, classes=["0", "1"]), [0.75, 0.25]),
        ([0, 0, 1, 2, 2, 2], [0.75, 0.0625, 0.1875]),
    ],
)
def test_which_class_a_number_counts(data, expected):
    assert ls.RatioSampler(data, 3, batch_size=4).class_probabilities() == pytest.approx(expected)


def test_ratio_mapping_by_name_leaves_out_share_zero():
    data = ls.ArrayDataset(LABELS, classes=["a", "b", "c"])
    drawn = LABELS[epoch(ls.RatioSampler(data, {"a": 1, "b": 0, "c": 3}, batch_size=4))]
    assert (np.sort(drawn) == [0, 2, 2, 2]).all()


@pytest.mark.parametrize("ratio", [1, 2.7, {0: 3, 1: 2, 2: 1.3}])
def test_shortest_repeats_nothing_and_longest_sees_all(ratio):
    labels = np.repeat([0, 1, 2], [300, 100, 41])
    shortest, longest = (
        ls.RatioSampler(labels, ratio, batch_size=7, steps_per_epoch=rule)
        for rule in ("shortest", "longest")
    )
    for _ in range(10):
        assert uses(shortest).max() == 1
        assert uses(longest).min() == 1

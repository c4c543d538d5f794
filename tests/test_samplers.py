"""What is particular to each sampler."""

import re
from collections import Counter
from functools import partial

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils.data import DataLoader

import lightning_sampling as ls
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import repeat_factors
from lightning_sampling.samplers.contract import run_ranks
from tests.helpers import LABELS, numbered

BINARY = np.array([0] * 90 + [1] * 10)


def epoch(sampler):
    return np.array(list(sampler))


def uses(sampler, epochs=1):
    return sum(np.bincount(epoch(sampler).ravel(), minlength=sampler.size) for _ in range(epochs))


def test_a_finished_pass_moves_on_and_set_epoch_goes_back():
    sampler = ls.ShuffleSampler(range(40), batch_size=4)
    next(iter(sampler))
    first, second = list(sampler), list(sampler)
    assert first != second
    sampler.set_epoch(0)
    assert list(sampler) == first


def test_set_epoch_keeps_a_loaded_position():
    sampler, resumed = (ls.ShuffleSampler(range(40), batch_size=4) for _ in range(2))
    batches = [(batch, sampler.state_dict()) for batch in sampler]
    for done in (3, 10):
        resumed.load_state_dict(batches[done - 1][1])
        resumed.set_epoch(0)
        assert list(resumed) == [batch for batch, _ in batches[done:]]


@pytest.mark.parametrize("workers", [0, 2])
def test_plain_dataloader(workers):
    make = partial(ls.ClassBalancedSampler, LABELS, batch_size=6)
    loader, expected = DataLoader(numbered(), batch_sampler=make(), num_workers=workers), make()
    for _ in range(2):
        assert [rows.tolist() for rows, _ in loader] == list(expected)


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


def test_pk_batches_keep_a_class_on_one_rank():
    labels = np.repeat(np.arange(11), np.arange(4, 15))
    make = partial(ls.ClassBalancedSampler, labels, samples_per_class=4)
    for step in labels[run_ranks(make, 32, 2)].reshape(-1, 2, 16):
        assert set(Counter(step.ravel()).values()) == {4}
        assert all(len(set(rank)) == 4 for rank in step)


def test_strata_from_several_columns():
    site = np.where(np.arange(100) % 5, "big", "small")
    for batch in ls.ClassBalancedSampler(ls.cross_labels(BINARY, site), batch_size=4):
        assert len({(BINARY[row], site[row]) for row in batch}) == 4


def by_source(indices, sizes):
    return np.bincount(
        np.cumsum(sizes).searchsorted(np.ravel(indices), side="right"), minlength=len(sizes)
    )


def test_weighted_sources():
    sampler = ls.ConcatSampler([50] * 3, weights=[0.6, 0.3, 0.1], batch_size=16)
    assert by_source(epoch(sampler)[:5], [50] * 3).tolist() == [48, 24, 8]
    rare = ls.ConcatSampler(
        {"web": 800, "rare": 800}, weights={"rare": 0.01, "web": 0.99}, batch_size=16
    )
    assert by_source(epoch(rare), [800, 800])[1] == 16


def test_quotas_round_up_and_the_extra_draws_rotate():
    sampler = ls.ConcatSampler([20] * 5, samples_per_subset=3, batch_size=8)
    counts = np.array([by_source(epoch(sampler), [20] * 5) for _ in range(5)])
    assert counts.min() == 3
    assert counts.sum(axis=0).tolist() == [16] * 5


@pytest.mark.parametrize("replacement", [False, True])
def test_repeat_reshuffles_the_same_draws(replacement):
    first, second = (
        epoch(ls.ConcatSampler([50, 5], 12, replacement, repeat=2, batch_size=4))
        .reshape(2, -1)
        .tolist()
    )
    assert first != second
    assert sorted(first) == sorted(second)


def test_unshuffled_sources_come_in_order():
    drawn = epoch(ls.ConcatSampler([10, 10, 10], [2, 6, 4], shuffle=False, batch_size=4)).ravel()
    assert (drawn // 10).tolist() == [0] * 2 + [1] * 6 + [2] * 4


def test_weighted_counts_are_expectations_rounded():
    weights = np.random.default_rng(0).exponential(size=1000) * (np.arange(1000) % 7 > 0)
    sampler, expected = ls.WeightedSampler(weights, batch_size=50), weights / weights.sum() * 1000
    assert np.abs(uses(sampler) - expected).max() < 1
    assert np.abs(uses(sampler, 100) / 100 - expected).max() < 0.04
    assert not uses(ls.WeightedSampler(weights, replacement=True, batch_size=50), 20)[::7].any()
    assert sampler.sample_probabilities() == pytest.approx(expected / 1000, abs=1e-8)


def test_weighted_is_not_fooled_by_alternating_rows():
    drawn = epoch(ls.WeightedSampler(np.ones(2000), batch_size=100, steps_per_epoch=10))
    assert 0.4 < (drawn % 2).mean() < 0.6


def test_weighted_past_torchs_limit():
    weights = np.zeros(2**24 + 8, np.float32)
    weights[[3, -1]] = 1e-30, 3e-30
    assert Counter(epoch(ls.WeightedSampler(weights, batch_size=8, steps_per_epoch=1))[0]) == {
        3: 2,
        2**24 + 7: 6,
    }


TAGS = [[]] * 9 + [[0]] * 90 + [[1]]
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


@pytest.mark.parametrize(
    "make",
    [
        ls.GroupSampler,
        lambda g, **o: ls.RepeatFactorSampler(g % 2, 0.5, groups=g, **o),
        lambda g, **o: ls.CBGSSampler([[0]] * len(g), groups=g, **o),
    ],
)
def test_groups_of_1_5_and_95_on_three_ranks(make):
    groups = np.repeat([0, 1, 2], [1, 5, 95])
    for drawn in run_ranks(partial(make, groups), 6, 3):
        assert (np.ptp(groups[drawn], axis=(1, 2)) == 0).all()
        assert set(drawn.ravel()) == set(range(101))


@pytest.mark.parametrize("size", [0, 1, 2, 9, 21, 64])
@pytest.mark.parametrize(("batch", "replicas"), [(1, 2), (2, 3), (4, 2), (10, 2), (5, 1)])
def test_evaluation_takes_each_sample_once_in_order(size, batch, replicas):
    ranks = [
        list(ls.EvaluationSampler(range(size), batch_size=batch, num_replicas=replicas, rank=rank))
        for rank in range(replicas)
    ]
    assert [row for rank in ranks for rows in rank for row in rows] == list(range(size))
    assert all(1 <= len(rows) <= batch for rank in ranks for rows in rank)
    assert batch == 1 or size < replicas or len(set(map(len, ranks))) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(ls.RatioSampler, BINARY, -1), "ratio=-1"),
        (partial(ls.RatioSampler, BINARY, {0: 1, 2: 1}), "names 2, which is not among '0', '1'"),
        (partial(ls.RatioSampler, BINARY, {0: 1}), "leaves out '1'"),
        (partial(ls.RatioSampler, BINARY, {0: 0, 1: 0}), "at least one above 0"),
        (partial(ls.RatioSampler, list("abc"), 2), "ratio={'a': 1, 'b': 1, 'c': 1}"),
        (partial(ls.RatioSampler, [1, 1]), "two classes"),
        (partial(ls.RatioSampler, BINARY, steps_per_epoch="long"), "'shortest', 'longest'"),
        (partial(ls.ShuffleSampler, []), "empty"),
        (partial(ls.ShuffleSampler, range(2**31)), "past the limit"),
        (partial(ls.ShuffleSampler, BINARY, num_replicas=3, rank=0), "multiple of 3, such as 6"),
        (partial(ls.ShuffleSampler, BINARY, batch_size=2), "exactly one"),
        (partial(ls.ShuffleSampler, BINARY, num_replicas=2, rank=2), "rank=2"),
        (partial(ls.ClassBalancedSampler, BINARY, mix=1.5), "mix=1.5"),
        (partial(ls.ClassBalancedSampler, BINARY, mix="linear"), "pass epochs="),
        (partial(ls.ClassBalancedSampler, BINARY, samples_per_class=3), "does not divide"),
        (partial(ls.ClassPrioritySampler, BINARY, combine="sum"), "'add', 'multiply'"),
        (partial(ls.ConcatSampler, {"a": 3, "b": 0}, 2), "'b' is empty"),
        (partial(ls.ConcatSampler, [3, 4], weights=[1]), "1 values for 2 sources"),
        (partial(ls.WeightedSampler, [1, float("nan")]), "Row 1"),
        (partial(ls.CBGSSampler, TAGS, groups=[1]), "1 groups for 100 samples"),
        (partial(ls.CBGSSampler, [[], []]), "No sample has a label"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        list(make(global_batch_size=4))


def test_preview_is_short_for_many_classes_and_warns():
    labels = np.repeat(np.arange(1000), np.geomspace(2000, 1, 1000).astype(int))
    text = str(ls.Preview.of(ls.ClassBalancedSampler(labels, batch_size=64), labels))
    assert len(text.splitlines()) < 26
    assert re.search(r"Warning: .* repeats 263 times an epoch", text)


def test_preview_opens_no_source():
    sources = {"big": pytest.fail, "small": pytest.fail}
    data = ls.MultiSourceDataModule(
        sources, lengths={"big": 900, "small": 100}, power=0, batch_size=10
    )
    preview = data.preview()
    assert (preview.names, preview.repeats.round(2).tolist()) == (["big", "small"], [0.56, 5])
    assert preview.epochs_to_see_all.tolist() == [2, 1]

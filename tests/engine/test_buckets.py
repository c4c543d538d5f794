from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st

import lightning_sampling as ls
from lightning_sampling.engine.packing import packed

RANDOM = np.random.default_rng(0)
LENGTHS = RANDOM.lognormal(4.5, 0.8, 200_000).astype(int).clip(1, 2048)
LABELS = RANDOM.random(200_000) < 0.03
make = partial(ls.RatioSampler, LABELS, 3, bucket_by=LENGTHS)


def padded(batches):
    return np.array([len(batch) * LENGTHS[batch].max() for batch in batches])


def padding(batches):
    return 1 - LENGTHS[np.concatenate(batches)].sum() / padded(batches).sum()


def test_buckets_cut_the_padding_and_keep_the_draws_and_shares():
    plain, bucketed = (np.array(list(make(batch_size=32, bucket_by=by))) for by in (None, LENGTHS))
    assert padding(plain) > 0.7
    assert padding(bucketed) < 0.04
    assert set(LABELS[bucketed].sum(axis=1)) == {8}
    assert np.array_equal(np.sort(plain, None), np.sort(bucketed, None))
    longest = np.log(LENGTHS[bucketed].max(axis=1))
    assert all(abs(np.corrcoef(longest[lag:], longest[:-lag])[0, 1]) < 0.05 for lag in (1, 481))


def test_the_copies_of_a_rare_sample_go_to_different_batches():
    labels = np.arange(20_000) < 64
    sampler = ls.RatioSampler(labels, 3, bucket_by=LENGTHS[:20_000], batch_size=32)
    assert np.mean([len(set(batch)) for batch in sampler]) > 31


@pytest.mark.parametrize("replicas", [1, 3, 8])
def test_a_token_budget_is_filled_evenly(replicas):
    ranks = [make(max_tokens=16_384, num_replicas=replicas, rank=rank) for rank in range(replicas)]
    for _ in range(2):
        epoch = [list(sampler) for sampler in ranks]
        work, batches = np.array([*map(padded, epoch)]), [b for rank in epoch for b in rank]
        assert work.shape == (replicas, len(ranks[0]))
        assert 0.92 * 16_384 < work.mean() <= work.max() <= 16_384
        assert (work.max(axis=0) / work.mean(axis=0)).mean() < 1.1
        assert padding(batches) < 0.03
        drawn = LABELS[np.concatenate(batches)]
        assert drawn.sum() == pytest.approx(len(drawn) / 4, abs=1)


@given(st.lists(st.integers(1, 40), min_size=300, max_size=300), st.integers(1, 7))
def test_packing_takes_a_head_of_the_draws(lengths, count):
    lengths = np.array(lengths)
    samples, ends = packed(np.arange(300), lengths, 40, count)
    assert sorted(samples) == list(range(len(samples)))
    batches = np.split(samples, ends[:-1])
    assert len(batches) == count
    assert all(0 < len(batch) * lengths[batch].max() <= 40 for batch in batches)


@pytest.mark.parametrize("window", [None, 5])
def test_changing_the_number_of_devices_again_and_again_keeps_even_coverage(window):
    make = partial(ls.ShuffleSampler, range(900), bucket_by=LENGTHS[:900], bucket_window=window)
    uses, state = np.zeros(900, int), None
    for replicas, steps in [(2, 7), (5, 2), (1, 11), (3, 999), (3, 4), (2, 999), (2, 999)]:
        ranks = [
            make(max_tokens=2048, num_replicas=replicas, rank=rank) for rank in range(replicas)
        ]
        for sampler in ranks:
            if state is not None:
                sampler.load_state_dict(state)
            for _, batch in zip(range(steps), sampler, strict=False):
                np.add.at(uses, batch, 1)
        state = ranks[0].state_dict()
    assert np.ptp(uses) == 1
    assert uses.sum() == state["blocks"]["used"].sum()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(make, max_tokens=2000), rf"Sample {LENGTHS.argmax()} has the length 2,048"),
        (partial(make, max_tokens=4000, batch_size=4), "not both"),
        (partial(make, max_tokens=4000, bucket_by=None), "need bucket_by"),
        (partial(make, batch_size=4, bucket_by=LENGTHS / 2), "fractions"),
        (partial(ls.GroupSampler, [0, 1], bucket_by=[1, 2], max_tokens=9), "mix the groups"),
        (partial(ls.ConcatSampler, [2], 2, shuffle=False, bucket_by=[1, 2], batch_size=1), "order"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises(ls.SamplingError, match=message):
        next(iter(make()))


def test_the_preview_shows_the_padding():
    assert "% of the tokens are padding" in str(ls.Preview.of(make(batch_size=32), LABELS))
    preview = ls.Preview.of(make(max_tokens=16_384), LABELS)
    assert preview.repeats @ preview.counts == pytest.approx(200_000, rel=0.01)
    assert "it is 99% full" in str(preview)

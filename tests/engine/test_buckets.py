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


@pytest.mark.parametrize(
    "sampler",
    [
        ls.ClassBalancedSampler,
        ls.WeightedSampler.inverse_frequency,
        partial(ls.RatioSampler, ratio=3, within=RANDOM.zipf(1.5, 20_000) % 300),
    ],
)
def test_the_copies_of_a_rare_sample_seldom_meet(sampler):
    batches = list(sampler(np.arange(20_000) < 200, bucket_by=LENGTHS[:20_000], batch_size=32))
    assert np.mean([len(set(batch)) for batch in batches]) > 29
    assert max(np.bincount(batch).max() for batch in batches) <= 3


def test_many_classes_get_a_longer_window():
    labels = np.arange(len(LENGTHS)) % 20
    assert padding(list(ls.ClassBalancedSampler(labels, bucket_by=LENGTHS, batch_size=32))) < 0.06


def test_under_a_budget_a_named_epoch_is_the_one_that_a_run_reaches():
    fresh = partial(make, max_tokens=4096, steps_per_epoch=9, bucket_window=4)
    run = fresh()
    epochs = [list(run) for _ in range(5)]
    for sampler, named in ((fresh(), [3, 4]), (fresh(), [0, 2, 4]), (run, [1, 0, 3])):
        for epoch in named:
            sampler.set_epoch(epoch)
            assert list(sampler) == epochs[epoch]


def test_under_a_budget_only_several_steps_without_a_finite_loss_stop_the_run():
    sampler = ls.ClassPrioritySampler(LABELS, bucket_by=LENGTHS, max_tokens=8192)

    def train(steps, is_lost):
        for step, batch in zip(range(steps), sampler, strict=False):
            sampler.report_losses(np.full(len(batch), np.nan if is_lost(step) else 1))
            sampler.wait_for_losses()

    train(20, lambda step: 5 <= step < 12)
    with pytest.raises(ls.SamplingError, match="the last 8 steps"):
        train(20, lambda step: True)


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
        (partial(make, max_tokens=4000, steps_per_epoch="longest"), "nor max_tokens"),
        (partial(ls.ConcatSampler, [2], 2, repeat=2, bucket_by=[1, 2], batch_size=1), "same draws"),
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


def test_the_preview_of_a_budget_counts_the_lengths_that_are_drawn():
    labels = np.arange(20_000) < 1000
    sampler = ls.ClassBalancedSampler(labels, bucket_by=np.where(labels, 200, 20), max_tokens=2048)
    preview, drawn = ls.Preview.of(sampler, labels), labels[np.concatenate(list(sampler))]
    assert preview.repeats * preview.counts == pytest.approx(np.bincount(drawn), rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bucket_by": "lenght"}, "bucket_by='lenght'.*columns=..., which has 'length', 'name'"),
        ({"bucket_by": "name"}, "must hold a number"),
        ({"bucket_by": len}, "bucket_by=<built-in function len> is not valid"),
        ({"witin": "name"}, "Its options are .*'within'"),
        ({"ratio": {0: 9, 0.5: 1}}, "wrap it in Stages"),
    ],
)
def test_a_slip_names_its_option_and_the_fix(options, message):
    columns = {"length": [1, 2], "name": ["a", "b"]}
    with pytest.raises(ls.SamplingError, match=message):
        ls.RatioSampler(ls.ArrayDataset([0, 1], columns=columns), batch_size=2, **options)


def test_a_budgets_window_is_short_enough_that_copies_do_not_meet():
    labels, lengths = np.arange(20_000) < 400, LENGTHS[:20_000].clip(max=512)
    batches = list(ls.RatioSampler(labels, 3, bucket_by=lengths, max_tokens=4096))
    assert sum(len(set(batch)) for batch in batches) > 0.9 * sum(map(len, batches))

import re
from functools import partial
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import DataLoader

import lightning_sampling as ls
from tests.helpers import LABELS, numbered
from tests.samplers.helpers import BINARY, TAGS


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


def test_a_frameworks_lagging_count_of_passes_rewinds_nothing():
    """Fabric counts from 0 for each loader that it sets up."""
    sampler = ls.ShuffleSampler(range(8), batch_size=4)
    sampler.set_epoch(2)
    for expected in (2, 3, 4):
        sampler.sampler.set_epoch(0)
        list(sampler)
        assert sampler.epoch == expected


def test_the_seed_is_lightnings_global_one_unless_given_or_saved(monkeypatch):
    def first(**options):
        return next(iter(ls.WeightedSampler(np.arange(60), batch_size=6, **options)))

    sampler = ls.WeightedSampler(np.arange(60), batch_size=6)
    steps = [(batch, sampler.state_dict()) for batch in sampler]
    monkeypatch.setenv("PL_GLOBAL_SEED", "5")
    assert first() == first(seed=5) != first(seed=0) == steps[0][0]
    resumed = ls.WeightedSampler(np.arange(60), batch_size=6)
    resumed.load_state_dict(steps[2][1])
    assert list(resumed) == [batch for batch, _ in steps[3:]]


def test_a_loop_that_always_breaks_off_moves_on_but_looks_at_a_batch_do_not():
    sampler = ls.ShuffleSampler(range(400), batch_size=4)
    assert next(iter(sampler)) == next(iter(sampler)) == next(iter(sampler))
    assert [(list(islice(sampler, 5)), sampler.epoch)[1] for _ in range(5)] == [0, 0, 1, 2, 3]

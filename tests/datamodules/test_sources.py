import time
from functools import partial
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import IterableDataset

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    fit,
    numbered,
)


def test_sources_open_on_first_use():
    opened = []
    sources = {
        name: partial(lambda name: opened.append(name) or numbered(), name) for name in "abc"
    }
    data = ls.MultiSourceDataModule(
        sources, lengths=[60] * 3, weights={"a": 1, "b": 0, "c": 2}, batch_size=6
    )
    data.setup("fit")
    assert opened == []
    fit(data)
    assert sorted(opened) == ["a", "c"]


def test_time_grows_with_the_sources_at_set_up_and_not_in_a_step():
    def seconds(count):
        sources = [numbered()] * count
        start = time.process_time()
        data = ls.MultiSourceDataModule(sources, power=0, batch_size=8)
        batches = iter(data.train_dataloader())
        next(batches)
        ready = time.process_time()
        assert len(list(islice(batches, 100))) == 100
        return ready - start, time.process_time() - ready

    few, many = np.min([[seconds(3_000), seconds(30_000)] for _ in range(3)], axis=0)
    assert many[0] < 30 * few[0]
    assert many[1] < 4 * few[1]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(())


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Stream(), "The source 'other' is not a map-style dataset"),
        (ls.ArrayDataset(LABELS), r"'first' has \[\(\), \(\)\] and 'other' has \[\(\)\]"),
        (ls.ArrayDataset(np.ones((60, 2)), LABELS), "differ in their fields or shapes"),
        ([(1, 2, 3)] * 60, "have 2 or 3 fields. Make every sample, of every source"),
        ([{"x": 1}] * 60, "are a mapping or a sequence"),
        ([None] * 60, "returned None for sample"),
    ],
)
def test_sources_that_do_not_fit_together(other, message):
    data = ls.MultiSourceDataModule({"first": numbered(), "other": other}, power=0, batch_size=4)
    with pytest.raises(ls.SamplingError, match=message):
        list(data.train_dataloader())

from collections import Counter
from functools import partial

import numpy as np

import lightning_sampling as ls
from lightning_sampling.samplers.contract import run_ranks
from tests.samplers.helpers import BINARY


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

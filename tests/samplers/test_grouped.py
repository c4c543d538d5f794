from functools import partial

import numpy as np
import pytest

import lightning_sampling as ls
from lightning_sampling.samplers.contract import run_ranks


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

import numpy as np
import pytest

from lightning_sampling.data.splits import Splitter
from lightning_sampling.errors import DataWarning
from lightning_sampling.labels.encoding import encode


def test_a_class_too_small_to_split_stays_in_training():
    with pytest.warns(DataWarning, match="too small to split.*'rare'"):
        rows = Splitter()(encode(["common"] * 20 + ["rare"] * 2))
    assert {20, 21} <= set(rows["train"])
    assert sorted(np.concatenate(list(rows.values()))) == list(range(22))


def test_in_a_split_by_time_a_copy_goes_with_the_earliest():
    tie = np.where(np.arange(100) % 90 == 5, 0, -1)
    with pytest.warns(DataWarning, match="2 rows share"):
        rows = Splitter()(encode(np.arange(100) % 2), times=np.arange(100), ties={"it": tie})
    assert rows["train"].tolist() == [*range(70), 95]

import pytest

import lightning_sampling as ls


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

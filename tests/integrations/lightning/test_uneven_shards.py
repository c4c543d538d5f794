"""Code that works with a stock DataLoader works on uneven shards, and counts each sample once."""

import pytest
import torch
from torchmetrics.functional.classification import binary_accuracy, binary_auroc

from tests.helpers import run
from tests.integrations.lightning.helpers import on_ranks, read
from tests.integrations.lightning.uneven_jobs import CASES, chance_of

pytestmark = [pytest.mark.xdist_group("uneven"), pytest.mark.filterwarnings("ignore:No .* samples")]


@pytest.fixture(scope="module", params=[2, 3])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    run(*on_ranks(request.param, request.param, folder, module="uneven_jobs"), timeout=120)
    return folder


@pytest.mark.parametrize("model", ["ddp", "sharded"])
@pytest.mark.parametrize(("size", "batch"), CASES)
def test_every_way_of_gathering_counts_each_sample_once(folder, model, size, batch):
    check_counted_once(read(folder, f"{model}-{size}-{batch}"), size)


def check_counted_once(ranks, size):
    rows = torch.arange(size)
    every, pair = rows.tolist(), (chance_of(rows), (rows % 3 == 0).long())
    expected = {
        "count": size,
        "total": size * (size + 1) / 2,
        "mean_epoch": (size - 1) / 2,
        "auroc": binary_auroc(*pair).item(),
        "accuracy": binary_accuracy(*pair).item(),
    }
    assert len(ranks) >= 2
    for seen in ranks:
        assert {name: seen[name] for name in expected} == pytest.approx(expected)
        assert seen["predicted"] == every
        assert seen["at end"] == [every] * 3
        assert not seen["patched"]
    assert sorted(ranks[0]["in steps"]) == every
    assert torch.tensor([seen["own"] for seen in ranks]).sum(0).tolist() == [size] * 4
    assert [row for seen in ranks for row in seen["written"][0]] == every

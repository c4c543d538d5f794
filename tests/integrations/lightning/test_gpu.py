"""The training path on a GPU. Two ranks share one card over gloo, since NCCL refuses that."""

import pytest
import torch

from tests.helpers import SAMPLERS, data_module, fit, free_port, run_all
from tests.integrations.lightning.gpu_jobs import check_resumes
from tests.integrations.lightning.helpers import read, torchrun
from tests.integrations.lightning.test_distributed import alone, merged
from tests.integrations.lightning.test_uneven_shards import check_counted_once
from tests.integrations.lightning.uneven_jobs import CASES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_batches_are_those_of_the_cpu(sampler):
    assert fit(data_module(sampler), accelerator="gpu", devices=1) == fit(data_module(sampler))


def test_workers_with_pinned_memory():
    assert fit(data_module(num_workers=1), accelerator="gpu", devices=1) == fit(data_module())


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_resume_is_exact(tmp_path, precision, accumulate):
    assert check_resumes(tmp_path, precision=precision, accumulate_grad_batches=accumulate) > 3


@pytest.mark.parametrize("sampler", ["hard", "adapted"])
def test_focus_and_adapt_resume(tmp_path, sampler):
    assert check_resumes(tmp_path, sampler=sampler) > 3


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "fsdp-sharded"])
@pytest.mark.parametrize(("backend", "ranks"), [("nccl", 1), ("gloo", 2)])
def test_feedback_resumes_and_uneven_evaluation(tmp_path, backend, ranks, strategy):
    layout = {"module": "gpu_jobs", "nodes": ranks, "port": free_port()}
    job = 1, backend, tmp_path, strategy
    run_all([(torchrun(*job, node=node, **layout), {}) for node in range(ranks)], timeout=120)
    assert merged(*read(tmp_path, f"{strategy}-batches")) == alone()
    assert min(read(tmp_path, f"{strategy}-resumes")) > 3
    for size, batch in CASES if ranks > 1 else ():
        check_counted_once(read(tmp_path, f"{strategy}-{size}-{batch}"), size)

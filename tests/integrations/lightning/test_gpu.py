"""The training path on a GPU. Two ranks share one card over gloo, since NCCL refuses that."""

import pytest
import torch
from lightning.pytorch import Callback

import lightning_sampling as ls
from tests.data.images.helpers import write_images
from tests.helpers import SAMPLERS, Recorder, data_module, fit, free_port, run_all
from tests.integrations.lightning.gpu_jobs import check_resumes
from tests.integrations.lightning.helpers import read, torchrun
from tests.integrations.lightning.test_distributed import alone, merged
from tests.integrations.lightning.test_uneven_shards import check_counted_once
from tests.integrations.lightning.uneven_jobs import CASES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("device_feed", [False, True])
def test_the_batches_are_those_of_the_cpu(sampler, device_feed):
    data = data_module(sampler, device_feed=device_feed)
    assert fit(data, accelerator="gpu", devices=1) == fit(data_module(sampler))


def test_workers_with_pinned_memory():
    assert fit(data_module(num_workers=1), accelerator="gpu", devices=1) == fit(data_module())


class Strict(Recorder):
    """In the second epoch, any wait for the device is an error."""

    def training_step(self, batch, batch_idx):
        torch.cuda.set_sync_debug_mode("error" if self.current_epoch else "default")
        weights = ls.BatchInfo.of(self.trainer).weights
        return {"loss": (self.weight * weights).sum(), "per_sample_loss": self.losses(batch)}


@pytest.mark.parametrize("sampler", ["priority", "hard"])
def test_neither_batches_nor_feedback_wait_for_the_device(sampler):
    data = data_module(sampler, device_feed=True)
    try:
        fit(data, Strict(), accelerator="gpu", devices=1, limit_val_batches=0, callbacks=[Relax()])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert data.sampler.step == 10


class Relax(Callback):
    def on_train_epoch_end(self, trainer, model):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("workers", [0, 1])
def test_images_are_normalised_on_the_device_as_on_the_cpu(tmp_path, workers):
    class Looking(Recorder):
        def losses(self, batch):
            return batch[1].float()

    def batches(**options):
        folder, forking = str(tmp_path / "images"), {"multiprocessing_context": "fork"}
        data = ls.ImageDataModule(
            folder, batch_size=3, num_workers=workers, device_feed=True, **forking
        )
        return fit(data, Looking(), **options)

    write_images(tmp_path)
    assert batches(accelerator="gpu", devices=1) == batches()


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("device_feed", [False, True])
def test_a_resume_is_exact(tmp_path, precision, accumulate, device_feed):
    options = {"precision": precision, "accumulate_grad_batches": accumulate}
    assert check_resumes(tmp_path, device_feed=device_feed, **options) > 3


@pytest.mark.parametrize("sampler", ["hard", "adapted"])
def test_focus_and_adapt_resume(tmp_path, sampler):
    assert check_resumes(tmp_path, sampler=sampler, device_feed=True) > 3


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "fsdp-sharded"])
@pytest.mark.parametrize(("backend", "ranks"), [("nccl", 1), ("gloo", 2)])
def test_feedback_resumes_and_uneven_evaluation(tmp_path, backend, ranks, strategy):
    layout = {"module": "gpu_jobs", "nodes": ranks, "port": free_port()}
    job = 1, backend, tmp_path, strategy
    run_all([(torchrun(*job, node=node, **layout), {}) for node in range(ranks)], timeout=120)
    assert merged(*read(tmp_path, f"{strategy}-batches")) == alone()
    assert read(tmp_path, f"{strategy}-on-cpu") == read(tmp_path, f"{strategy}-batches")
    assert min(read(tmp_path, f"{strategy}-resumes")) > 3
    for size, batch in CASES if ranks > 1 else ():
        check_counted_once(read(tmp_path, f"{strategy}-{size}-{batch}"), size)

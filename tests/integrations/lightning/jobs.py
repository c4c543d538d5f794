"""Programs that `test_distributed.py` runs on several ranks. Arguments: JOB FOLDER ...

Starting ranks is slow, so a job runs many fits, and each rank writes what it saw in each.
"""

import gc
import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.pytorch import Callback, LightningDataModule, LightningModule, seed_everything
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset
from torchmetrics import SumMetric

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SAMPLERS,
    Recorder,
    SaveEverywhere,
    data_module,
    fit,
    make_trainer,
    numbered,
)
from tests.integrations.lightning.learner import train
from tests.integrations.lightning.test_several import Paired, two_sets

EVALUATIONS = [(21, 4), (9, 1), (1, 4)]


def write(name, value, rank=None):
    rank = dist.get_rank() if rank is None else rank
    Path(sys.argv[2], f"{name}.{rank}.json").write_text(json.dumps(value))


def leave():
    """A gloo thread that is still freeing its tensors as Python ends would abort the process."""
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.2)


class WriteBatches(Callback):
    def __init__(self, name):
        self.name = name

    def on_train_end(self, trainer, model):
        write(self.name, model.batches, trainer.global_rank)


def record(name, data, model=None, ckpt_path=None, callbacks=(), **options):
    options = {"devices": int(os.environ.get("LOCAL_WORLD_SIZE", 2)), "strategy": "ddp"} | options
    fit(data, model, ckpt_path, callbacks=[WriteBatches(name), *callbacks], **options)


def error_of(attempt):
    try:
        attempt()
    except ls.SamplingError as error:
        return str(error)


class HardOnRankOne(Recorder):
    def losses(self, batch):
        return 5.0 * (batch[1] == 2) * (self.global_rank == 1)


class SkipsOnRankOne(Recorder):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        outputs = super().training_step(batch, batch_idx)
        return None if self.global_rank and batch_idx % 2 else outputs


class Scorer(LightningModule):
    def __init__(self):
        super().__init__()
        self.norm, self.total, self.seen = torch.nn.BatchNorm1d(1), SumMetric(), []

    def training_step(self, batch):
        return self.norm(batch[0].float()[:, None]).square().mean()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        values = batch[0].float() + 1
        self.norm(values[:, None])
        self.seen += batch[0].tolist()
        self.log("mean", values.mean(), sync_dist=True, on_step=True, on_epoch=True)
        self.log("count", float(len(values)), sync_dist=True, reduce_fx="sum")
        self.log("least", values.min(), sync_dist=True, reduce_fx="min")
        if not dataloader_idx:
            self.total.update(values)
            self.log("total", self.total)

    test_step = validation_step

    def predict_step(self, batch):
        return batch[0]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def evaluate(size, batch_size):
    held_out, model, trainer = (
        numbered(LABELS[:size]),
        Scorer(),
        make_trainer(devices=2, strategy="ddp"),
    )
    data = ls.SamplingDataModule(
        numbered(), *[held_out] * 3, batch_size=4, eval_batch_size=batch_size
    )
    trainer.fit(model, data)
    scores = [{name: value.item() for name, value in trainer.callback_metrics.items()}]
    model.seen.clear()
    scores += trainer.test(model, data, verbose=False)
    predictions = torch.cat(ls.gather_predictions(trainer, trainer.predict(model, data))).tolist()
    write(f"evaluate-{size}", {"scores": scores, "seen": model.seen, "predictions": predictions})


class Source(ls.ArrayDataset):
    def __init__(self, number, opened):
        opened.append(number)
        super().__init__(number * 100 + np.arange(10 + number % 7), np.zeros(10 + number % 7, int))


def own_sources(count, **options):
    opened = []
    sources = {f"scene {number}": partial(Source, number, opened) for number in range(count)}
    data = ls.MultiSourceDataModule(sources, samples_per_subset=4, per_rank=True, batch_size=10)
    record(f"sources-{count}", data, **options)
    write(f"opened-{count}", opened)
    return data


class TensorParallel(Recorder):
    def configure_model(self):
        pass


class PeeksOnRankZero(LightningDataModule):
    def setup(self, stage):
        if self.trainer.is_global_zero:
            next(iter(self.train_dataloader()))

    def train_dataloader(self):
        return ls.SamplingLoader(
            numbered(), SAMPLERS["priority"], trainer=self.trainer, global_batch_size=12
        )


def resume_accumulation(folder):
    saver = SaveEverywhere(Path(folder, "accumulation"), ["batch_end"])
    options = {"devices": 2, "strategy": "ddp", "accumulate_grad_batches": 3, "schedule": "steps"}
    unbroken = train(callbacks=[saver], **options)
    resumed = train(ckpt_path=saver.saved[0][0], **options)
    torch.testing.assert_close(list(resumed.parameters()), list(unbroken.parameters()))
    write("accumulation", len(resumed.batches))


def own_loop_checks(rank):
    sampler = ls.RatioSampler(LABELS, ratio=5, batch_size=6)
    with mock.patch("lightning_sampling.samplers.agreement._PATIENCE_SECONDS", 0.1):
        if rank == 0:
            next(iter(sampler))
        dist.barrier()
    steps = len(list(sampler))
    unlike = ls.SamplingLoader(numbered(np.roll(LABELS, rank)), "balanced", batch_size=6)
    write("own-loop-checks", [steps, error_of(lambda: list(unlike))])


def two_ranks(folder):
    too_early = ls.SamplingLoader(numbered(), batch_size=6)
    for name in SAMPLERS:
        record(name, data_module(name, global_batch_size=12))
    record("peeks", PeeksOnRankZero())
    record("handed", data_module(global_batch_size=12).train_dataloader())
    record("undistributed", data_module(global_batch_size=12), use_distributed_sampler=False)
    record("workers", data_module(global_batch_size=12, num_workers=2, prefetch_factor=1))

    hard = partial(ls.ClassPrioritySampler, mix=1, combine="multiply", steps_per_epoch=80)
    record(
        "hard on one",
        ls.SamplingDataModule(numbered(), sampler=hard, batch_size=6),
        HardOnRankOne(),
        max_epochs=1,
    )
    record("skips", data_module(), SkipsOnRankOne())

    for size, batch_size in EVALUATIONS:
        evaluate(size, batch_size)
    several = ls.SamplingDataModule(
        val=[numbered(LABELS[:size]) for size in (3, 1, 6)], batch_size=1
    )
    write(
        "several",
        make_trainer(devices=2, strategy="ddp").validate(Scorer(), several, verbose=False),
    )

    own_sources(500, max_epochs=1)
    saver = SaveEverywhere(folder, ["batch_end"])
    data = own_sources(5, max_epochs=6, callbacks=[saver])
    record("sources-resumed", data, None, saver.saved[2][0], max_epochs=6)

    rank, unbound = dist.get_rank(), ls.EvaluationLoader(numbered(), batch_size=4)
    write("errors", [
        error_of(lambda: record("", data_module(labels=np.roll(LABELS, rank)))),
        error_of(lambda: record("", data_module(seed=rank))),
        error_of(lambda: record("", data_module(global_batch_size=7))),
        error_of(lambda: record("", too_early)),
        error_of(lambda: record("", ls.SamplingLoader(numbered(), batch_size=6, seed=rank))),
        error_of(lambda: make_trainer(devices=2, strategy="ddp").validate(Scorer(), unbound)),
        error_of(lambda: list(too_early)),
    ])  # fmt: skip

    sampler, batches = SAMPLERS["priority"](LABELS, global_batch_size=12), []
    for rows, _ in DataLoader(numbered(), batch_sampler=sampler):
        sampler.report_losses(rows / 60)
        batches.append((0, len(batches), rows.tolist()))
    write("own-loop", batches)

    own_loop_checks(rank)

    seed_everything(7 + rank)
    record("seeded", data_module("ratio", global_batch_size=12))
    sampler = SAMPLERS["ratio"](LABELS, global_batch_size=12)
    write("seeded-own-loop", [(0, step, rows) for step, rows in enumerate(sampler)])
    write("plain", error_of(lambda: record("", DataLoader(numbered(), batch_sampler=sampler))))
    resume_accumulation(folder)
    del os.environ["PL_GLOBAL_SEED"]

    fork_with_garbage()

    fabric = Fabric(accelerator="cpu", devices=2)
    fabric.launch()
    loader = DataLoader(numbered(), batch_sampler=SAMPLERS["ratio"](LABELS, global_batch_size=12))
    loader = fabric.setup_dataloaders(loader, use_distributed_sampler=False)
    write(
        "fabric",
        [(e, step, rows.tolist()) for e in range(2) for step, (rows, _) in enumerate(loader)],
    )


def packed(sampler):
    lengths = 1 + np.arange(60) * 7 % 23
    sampler = partial(sampler, bucket_by=lengths, max_tokens=50, bucket_window=4)
    return ls.SamplingDataModule(numbered(), sampler=sampler)


PACKED = {"static": ls.ShuffleSampler, "feedback": ls.ClassPrioritySampler}


def combined(folder):
    for name, sampler in PACKED.items():
        saver = SaveEverywhere(Path(folder, name), ["batch_end"])
        record(name, packed(sampler), callbacks=[saver, ls.SamplingMonitor()], max_epochs=3)
        record(f"{name}-resumed", packed(sampler), None, saver.saved[4][0], max_epochs=3)
    saver, monitor = SaveEverywhere(Path(folder, "several"), ["batch_end"]), ls.SamplingMonitor()
    record("several", two_sets(), Paired(), callbacks=[saver, monitor])
    record("several-resumed", two_sets(), Paired(), saver.saved[3][0])
    saver = SaveEverywhere(Path(folder, "history"), ["batch_end"])
    history = ls.SampleHistory(Path(folder, "draws"))
    record("history", data_module(global_batch_size=12), callbacks=[history, saver])
    write("history-means", history.losses.mean.tolist())
    history = ls.SampleHistory(Path(folder, "own-draws"))
    own_sources(5, max_epochs=1, callbacks=[history])
    write("losses", [r["loss"].tolist() for r in monitor.by_loader["unlabelled"].epochs.values()])


def model_parallel(folder):
    for name in ("priority", "validated"):
        strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=2)
        record(name, data_module(name, global_batch_size=12), TensorParallel(), strategy=strategy)


def launched(folder, strategy):
    data = data_module(
        global_batch_size=12, num_workers=1, prefetch_factor=2, persistent_workers=True
    )
    record("workers", data, strategy=strategy, limit_val_batches=0)
    record("plain", data_module(global_batch_size=12), strategy=strategy)


def two_nodes(folder):
    record("nodes", data_module(global_batch_size=12), num_nodes=2)


def resume(folder, name, checkpoint, workers):
    options = {"num_workers": int(workers), "multiprocessing_context": "fork"}
    data = data_module(global_batch_size=12, prefetch_factor=1, **options)
    saver = SaveEverywhere(Path(folder, name), ["batch_end"])
    record(name, data, None, checkpoint, [saver], max_epochs=3, limit_val_batches=0)


class Collecting(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        gc.collect()
        return index


def fork_with_garbage():
    """Unless the garbage is frozen, the worker hangs in the discarded group's destructor."""
    gc.disable()
    group = dist.new_group()
    cycle = [DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)]
    cycle.append(cycle)
    dist.destroy_process_group(group)
    del group, cycle
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 30}
    write("garbage", len(list(ls.EvaluationLoader(Collecting(), batch_size=1, **options))))
    gc.enable()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    if dist.is_initialized():  # A launcher that spawns its ranks is none of them.
        leave()

"""Evaluations on uneven shards that `test_uneven_shards.py` runs on several ranks."""

import sys
from collections import defaultdict, deque

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard
from torchmetrics import MetricCollection, SumMetric
from torchmetrics.classification import BinaryAccuracy, BinaryAUROC

import lightning_sampling as ls
from tests.helpers import make_trainer
from tests.integrations.lightning.jobs import leave, write

CASES = [(13, 4), (9, 4), (5, 1), (7, 1), (1, 4), (2, 1)]


def held_out(size):
    rows = torch.arange(size)
    return ls.ArrayDataset(rows, (rows % 3 == 0).long())


def chance_of(rows):
    return (rows * 7 % 11 + 0.5) / 11


class Meter:
    def __init__(self):
        self.count, self.latest = 0, deque(maxlen=99)
        self.by_row = {row: [] for row in range(100)}

    def add(self, rows):
        self.count += len(rows)
        for row in rows.tolist():
            self.latest.append(row)
            self.by_row[row].append(row)


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.meter = Meter()

    def counts(self):
        meter = self.meter
        return [meter.count, len(meter.latest), sum(map(len, meter.by_row.values()))]


class Gatherer(LightningModule):
    """It keeps and gathers its results in each of the ways that models do."""

    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Linear(4, 1))
        self.norm, self.total = torch.nn.BatchNorm1d(1), SumMetric(dist_sync_on_step=True)
        self.scores = MetricCollection({"auroc": BinaryAUROC(), "accuracy": BinaryAccuracy()})
        self.counting = Counting()
        self.outputs, self.by_name, self.in_steps, self.count = [], defaultdict(list), [], 0

    def predict_step(self, batch):
        self.net(batch[0].float()[:, None])
        return batch[0]

    def validation_step(self, batch):
        rows = self.predict_step(batch)
        self.in_steps += self.all_gather(rows).flatten().tolist()
        dist.all_gather([torch.empty_like(rows) for _ in range(dist.get_world_size())], rows)
        self.total(rows + 1)
        self.scores.update(chance_of(rows), batch[1])
        self.log("total", self.total)
        self.log_dict(self.scores)
        self.log("mean", rows.float().mean(), sync_dist=True, on_step=True, on_epoch=True)
        self.outputs.append({"rows": rows})
        self.by_name["rows"].append(rows)
        self.count += len(rows)
        self.counting.meter.add(rows)

    def on_validation_epoch_end(self):
        rows, world = torch.cat([output["rows"] for output in self.outputs]), dist.get_world_size()
        listed = [torch.empty_like(rows) for _ in range(world)]
        dist.all_gather(listed, rows)
        flat = rows.new_empty(world * len(rows))
        dist.all_gather_into_tensor(flat, torch.cat(self.by_name["rows"]))
        gathered = self.all_gather(rows), torch.cat(listed), flat
        self.at_end = [part.flatten().tolist() for part in gathered]
        self.count = int(self.all_gather(self.count).sum())


class Sharded(Gatherer):
    def configure_model(self):
        for layer in self.net:
            if not hasattr(layer, "unshard"):
                fully_shard(layer, mesh=self.device_mesh["data_parallel"])


class Reducing(Callback):
    def __init__(self):
        self.rows = 0

    def on_validation_batch_end(self, trainer, model, outputs, batch, *_):
        trainer.strategy.barrier()
        self.rows += len(batch[0])


class Writer(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
        self.written = [[row for batch in batch_indices[0] for row in batch], len(predictions)]


def evaluate(name, model, size, batch_size, **options):
    data = ls.SamplingDataModule(val=held_out(size), predict=held_out(size), batch_size=batch_size)
    counter, writer = Reducing(), Writer("epoch")
    trainer = make_trainer(callbacks=[counter, writer], **options)
    [scores] = trainer.validate(model, data, verbose=False)
    predicted = torch.cat(ls.gather_predictions(trainer, trainer.predict(model, data)))
    seen = {"in steps": model.in_steps, "at end": model.at_end, "count": model.count}
    seen |= {
        "own": [counter.rows, *model.counting.counts()],
        "predicted": predicted.tolist(),
        "written": writer.written,
    }
    write(f"{name}-{size}-{batch_size}", scores | seen | {"patched": dist.all_gather is not STOCK})


STOCK = dist.all_gather

if __name__ == "__main__":
    devices = int(sys.argv[1])
    for case in CASES:
        evaluate("ddp", Gatherer(), *case, devices=devices, strategy="ddp")
        strategy = ModelParallelStrategy(data_parallel_size=devices, tensor_parallel_size=1)
        evaluate(
            "sharded", Sharded(), *case, devices=devices, strategy=strategy, inference_mode=False
        )
    leave()

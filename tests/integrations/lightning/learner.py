"""A model whose result depends on everything that a resume must restore."""

from functools import partial

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, seed_everything
from lightning.pytorch.loggers import Logger
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR
from torchmetrics import MeanMetric

import lightning_sampling as ls
from tests.helpers import LABELS, SAMPLERS, make_trainer

FEATURES = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
DATASET = ls.ArrayDataset(torch.arange(60), FEATURES, LABELS, sources=LABELS)
# With so high a threshold, a plateau scheduler lowers the rate each time that it is stepped.
PLATEAU = partial(ReduceLROnPlateau, factor=0.9, patience=0, threshold=0.9)
SCHEDULES = {
    "plateau": lambda optimiser: {"scheduler": PLATEAU(optimiser), "monitor": "loss_epoch"},
    "plateau by step": lambda optimiser: {
        "scheduler": PLATEAU(optimiser),
        "monitor": "loss_step",
        "interval": "step",
    },
    "plateau on validation": lambda optimiser: {"scheduler": PLATEAU(optimiser), "monitor": "val"},
    "steps": lambda optimiser: {"scheduler": StepLR(optimiser, 1, 0.8)},
}


class Learner(LightningModule):
    def __init__(self, schedule="plateau", norm=nn.BatchNorm1d):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 8), norm(8), nn.Dropout(), nn.Linear(8, 3))
        self.schedule, self.mean_label = schedule, MeanMetric() + MeanMetric()
        self.batches, self.events = [], []

    def on_after_batch_transfer(self, batch, dataloader_idx):
        rows, x, y = batch
        return rows, x + 0.1 * torch.randn_like(x), y

    def training_step(self, batch):
        losses = F.cross_entropy(self.net(batch[1]), batch[2], reduction="none")
        self.batches.append(batch[0].tolist())
        self.events.append(("step", self.global_step, self.optimizers().param_groups[0]["lr"]))
        self.mean_label.update(batch[2])
        self.log("loss", losses.mean(), on_epoch=True, sync_dist=True)
        self.log("label", self.mean_label, on_step=False, on_epoch=True)
        return {"loss": losses.mean(), "per_sample_loss": losses}

    def validation_step(self, batch):
        losses = F.cross_entropy(self.net(batch[1]), batch[2], reduction="none")
        self.log("val", losses.mean(), on_step=True, on_epoch=True, sync_dist=True)
        return {"per_sample_loss": losses}

    def on_validation_epoch_end(self):
        if not self.trainer.sanity_checking:
            self.events.append(("validated", self.global_step))

    def on_train_epoch_end(self):
        self.events.append(("epoch end", self.current_epoch))

    def configure_optimizers(self):
        optimiser = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        return {"optimizer": optimiser, "lr_scheduler": SCHEDULES[self.schedule](optimiser)}


class ListLogger(Logger):
    name = version = "list"

    def __init__(self):
        self.rows = []

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, dict(metrics)))

    def log_hyperparams(self, params):
        pass


def train(sampler="priority", schedule="plateau", ckpt_path=None, callbacks=(), **options):
    seed_everything(3, verbose=False)
    model, logger = Learner(schedule, options.pop("norm", nn.BatchNorm1d)), ListLogger()
    held_out = torch.utils.data.Subset(DATASET, range(25))
    loading = {"global_batch_size": 12, "device_feed": options.pop("device_feed", False)}
    data = ls.SamplingDataModule(DATASET, held_out, sampler=SAMPLERS[sampler], **loading)
    options = {"max_epochs": 3, "logger": logger, "log_every_n_steps": 2} | options
    make_trainer(callbacks=list(callbacks), **options).fit(model, data, ckpt_path=ckpt_path)
    model.logged = logger.rows
    return model


def assert_continues(resumed, unbroken, where):
    """The resumed run's record is the end of the unbroken one's, and its weights are the same."""
    for name in ("batches", "events", "logged"):
        own, whole = getattr(resumed, name), getattr(unbroken, name)
        assert own == whole[len(whole) - len(own) :], f"{name} differ after {where}"
    for name, ours in resumed.state_dict().items():
        theirs = unbroken.state_dict()[name]
        assert torch.equal(ours, theirs), f"{name} differs after {where}"

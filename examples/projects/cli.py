"""A project on LightningCLI, before it adopts a sampler. See docs/existing-projects.md."""

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.cli import LightningCLI
from torch.utils.data import DataLoader, TensorDataset


class Data(LightningDataModule):
    def __init__(self, batch_size: int):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        x = torch.randn(320, 8, generator=torch.Generator().manual_seed(0))
        self.train_set = TensorDataset(x, (x[:, 0] > 1.3).long())

    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=self.hparams.batch_size, shuffle=True)


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 2)

    def training_step(self, batch):
        x, y = batch
        loss = torch.nn.functional.cross_entropy(self.net(x), y)
        return loss


if __name__ == "__main__":
    LightningCLI(Model, Data)

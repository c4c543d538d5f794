"""A project on `pytorch_lightning`, before it adopts a sampler. See docs/existing-projects.md."""

import argparse

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split


class Data(pl.LightningDataModule):
    def setup(self, stage):
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(400, 8, generator=generator)
        whole = TensorDataset(x, (x[:, 0] > 1.3).long())
        self.train_set, self.val_set = random_split(whole, [0.8, 0.2], generator)

    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, batch_size=8)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 2)

    def training_step(self, batch):
        x, y = batch
        loss = F.cross_entropy(self.net(x), y)
        return loss

    def validation_step(self, batch):
        x, y = batch
        self.log("val_loss", F.cross_entropy(self.net(x), y), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--resume")
    args = parser.parse_args()
    pl.seed_everything(0)
    saving = pl.callbacks.ModelCheckpoint("saved", "{step}", every_n_train_steps=25, save_top_k=-1)
    trainer = pl.Trainer(accelerator="cpu", devices=args.devices, max_epochs=3, callbacks=[saving])
    trainer.fit(Model(), Data(), ckpt_path=args.resume)

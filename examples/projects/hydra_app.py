"""A Hydra application that takes its sampler from the presets. See docs/existing-projects.md."""

import argparse
from unittest import mock

import hydra
import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 2)

    def training_step(self, batch):
        x, y = batch
        losses = torch.nn.functional.cross_entropy(self.net(x), y, reduction="none")
        return {"loss": losses.mean(), "per_sample_loss": losses}

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.05)


@hydra.main(version_base="1.3", config_path=".", config_name="hydra_app")
def main(config):
    lightning.seed_everything(0)
    x = torch.randn(320, 8)
    train_set = torch.utils.data.TensorDataset(x, (x[:, 0] > 1.3).long())
    data = hydra.utils.instantiate(config.data, train_set)
    hydra.utils.instantiate(config.trainer).fit(Model(), data, ckpt_path=config.resume)


if __name__ == "__main__":
    # Hydra 1.3 gives argparse a lazy help text, which argparse's check refuses.
    with mock.patch.object(argparse.ArgumentParser, "_check_help"):
        main()

"""Train a tiny byte-level language model on three sources, in stages, on two processes.

It reads mostly code at first, and mostly prose for the last quarter of the run. The licence is so
short that its cap binds, and the other two take up what it cannot.
"""

import argparse
import sysconfig
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import torch.nn.functional as F
from lightning import LightningModule, Trainer

import lightning_sampling as ls

CONTEXT = 64


def chunked(text):
    data = np.frombuffer(text.encode(), np.uint8).astype(np.int64)
    return ls.ArrayDataset(data[: len(data) // CONTEXT * CONTEXT].reshape(-1, CONTEXT))


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(256, 32), torch.nn.Linear(128, 256)
        self.memory = torch.nn.GRU(32, 128, batch_first=True)

    def training_step(self, batch):
        [text] = batch
        logits = self.head(self.memory(self.embed(text[:, :-1]))[0])
        losses = F.cross_entropy(logits.mT, text[:, 1:], reduction="none").mean(dim=1)
        # With the second key, the monitor has each source's loss.
        return {"loss": losses.mean(), "per_sample_loss": losses}

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="in each of four epochs")
    steps, library = parser.parse_args().steps, Path(sysconfig.get_path("stdlib"))
    sources = {
        "code": chunked(
            "".join(p.read_text("utf-8") for p in sorted(library.glob("asyncio/*.py")))
        ),
        "prose": chunked("".join(topics.values())),
        "licence": chunked((Path(__file__).parents[1] / "LICENSE").read_text()),
    }
    stages = {0: {"code": 8, "prose": 1, "licence": 1}, 0.75: {"code": 1, "prose": 8, "licence": 1}}
    sampler = partial(
        ls.ConcatSampler, weights=ls.Stages(stages), max_repeats=4, steps_per_epoch=steps
    )
    data = ls.MultiSourceDataModule(sources, sampler=sampler, global_batch_size=32)
    monitor = ls.SamplingMonitor()
    trainer = Trainer(
        max_epochs=4,
        accelerator="cpu",
        devices=2,
        callbacks=[monitor],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Model(), data)
    for epoch, record in monitor.history.items():  # Only rank 0 has any.
        for name, drawn, loss in zip(monitor.names, record["drawn"], record["loss"], strict=True):
            print(f"epoch {epoch}, {name}: {drawn:.0f} samples, loss {loss:.2f}")


if __name__ == "__main__":
    main()

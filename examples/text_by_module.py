"""Fine-tune a small text encoder to tell which package of Python's library a passage is from.

The classes are imbalanced, and the passages' lengths vary widely. This trains on class-balanced
batches twice, at random and under a token budget, and prints the speed and score of each.
"""

import argparse
import re
import sysconfig
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from lightning import LightningModule, Trainer, seed_everything
from torch.utils.data import Dataset, Subset
from torchmetrics.classification import MulticlassRecall
from transformers import AutoModel, AutoTokenizer

import lightning_sampling as ls

PACKAGES = ["asyncio", "email", "xml", "multiprocessing", "logging", "http", "urllib", "json"]


class Passages(Dataset):
    """What stands between blank lines. `labels` and `length` are all that the sampler reads."""

    def __init__(self, tokenizer):
        library, found = Path(sysconfig.get_path("stdlib")), {}
        for label, package in enumerate(PACKAGES):
            for path in sorted((library / package).rglob("*.py")):
                passages = re.split(r"\n\s*\n", path.read_text(encoding="utf-8"))
                found |= {text.strip(): label for text in passages if text.strip()}
        self.tokens = tokenizer(list(found), truncation=True, max_length=192)["input_ids"]
        self.labels, self.length = list(found.values()), list(map(len, self.tokens))

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return {"tokens": torch.tensor(self.tokens[index]), "label": self.labels[index]}


class Model(LightningModule):
    def __init__(self, name, layers):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name, num_hidden_layers=layers).float().train()
        self.encoder.embeddings.requires_grad_(False)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, len(PACKAGES))
        self.recall, self.samples = MulticlassRecall(len(PACKAGES)), 0

    def forward(self, batch):
        tokens = batch["tokens"]
        is_real = torch.arange(tokens.shape[1], device=self.device) < batch["tokens_size"]
        states = self.encoder(tokens, attention_mask=is_real).last_hidden_state
        return self.head((states * is_real[..., None]).sum(1) / batch["tokens_size"])

    def training_step(self, batch):
        losses = F.cross_entropy(self(batch), batch["label"], reduction="none")
        self.samples += len(losses)
        # Under a token budget, a batch of many short passages counts for more than one of a few.
        return (losses * ls.BatchInfo.of(self.trainer).weights).mean()

    def test_step(self, batch):
        self.recall.update(self(batch), batch["label"])
        self.log("balanced_accuracy", self.recall, batch_size=len(batch["label"]))

    def configure_optimizers(self):
        optimiser = torch.optim.AdamW([p for p in self.parameters() if p.requires_grad], 5e-4)
        steps = self.trainer.max_steps
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / 10, 1 - step / steps)
        )
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]


def run(passages, sampler, seed, options):
    """Samples trained on, the seconds that took, and balanced accuracy on every fifth passage."""
    seed_everything(seed, verbose=False)
    rows = np.arange(len(passages))
    held_out = sorted(rows[::5], key=passages.length.__getitem__)
    data = ls.SamplingDataModule(
        Subset(passages, rows[rows % 5 > 0]),
        test=Subset(passages, held_out),
        sampler=sampler,
        eval_batch_size=32,
        collate_fn=ls.Collate(pad={"tokens": 0}),
    )
    model, start = Model(options.model, options.layers), time.perf_counter()
    trainer = Trainer(
        max_steps=options.steps,
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, data)
    seconds = time.perf_counter() - start
    return model.samples, seconds, trainer.test(model, data, verbose=False)[0]["balanced_accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--layers", type=int, default=2, help="how many of its layers to keep")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    passages = Passages(AutoTokenizer.from_pretrained(options.model))
    budget = 32 * max(passages.length) // 2  # Half of what a random batch needs.
    samplers = {
        "random batches": partial(ls.ClassBalancedSampler, batch_size=32),
        "max_tokens": partial(ls.ClassBalancedSampler, bucket_by="length", max_tokens=budget),
    }
    for seed in range(options.seeds):
        for name, sampler in samplers.items():
            samples, seconds, score = run(passages, sampler, seed, options)
            print(
                f"seed {seed}, {name}: {samples} samples in {seconds:.0f} s, "
                f"{samples / seconds:.0f} a second; balanced accuracy {score:.1%}"
            )


if __name__ == "__main__":
    main()

"""A loop under Accelerate, with feedback and exact resume. See docs/existing-projects.md."""

import argparse

import torch
from accelerate import Accelerator

import lightning_sampling as ls

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--resume")
    accelerator = Accelerator(cpu=True)
    torch.manual_seed(0)
    x, model = torch.randn(320, 8), torch.nn.Linear(8, 2)
    train_set = ls.ArrayDataset(x, (x[:, 0] > 1.3).long())
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.05))
    loader = ls.SamplingLoader(train_set, "priority", batch_size=8)
    accelerator.register_for_checkpointing(loader)
    if path := parser.parse_args().resume:
        accelerator.load_state(path)

    sampler = loader.sampler
    for epoch in range(sampler.epoch, 3):
        sampler.set_epoch(epoch)
        for batch in loader:
            x, y = (part.to(accelerator.device) for part in batch)
            losses = torch.nn.functional.cross_entropy(model(x), y, reduction="none")
            accelerator.backward(losses.mean())
            optimizer.step()
            optimizer.zero_grad()
            sampler.report_losses(losses)
            if (step := epoch * len(loader) + sampler.step) % 25 == 0:
                accelerator.save_state(f"saved/{step}")

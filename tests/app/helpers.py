import csv
import json

import numpy as np
import pandas as pd
import torch
from hydra import compose, initialize_config_dir

from lightning_sampling.app.main import CONFIG_DIR
from lightning_sampling.app.train import train


def run_job(folder, *overrides, epochs=3):
    quiet = [f"output_dir={folder}", f"trainer.max_epochs={epochs}", "trainer.accelerator=cpu"]
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return train(compose("train", [*quiet, *overrides]))


def trained(folder, *overrides, epochs=3):
    score = run_job(folder, *overrides, epochs=epochs)
    metrics = json.loads((folder / "metrics.json").read_text())
    assert score in metrics.values()  # None, if nothing could be scored.
    return metrics


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


def arrays(folder, features, labels):
    np.save(folder / "x.npy", features)
    np.save(folder / "y.npy", labels)
    return (
        "data=arrays",
        f"data.dataset.features={folder}/x.npy",
        f"data.dataset.labels={folder}/y.npy",
    )


def table(folder, frame, label="outcome", name="table.csv"):
    frame.to_csv(folder / name, index=False)
    return "data=table", f"data.path={folder / name}", f"data.label={label}"


def overlapping(rows=6000, seed=0):
    """One positive in ten, two standard deviations from the rest."""
    random = np.random.default_rng(seed)
    outcome = random.random(rows) < 0.1
    x, noise = random.normal(size=(2, rows))
    return pd.DataFrame({"x": x + 2 * outcome, "noise": 50 * noise, "outcome": outcome * 1})

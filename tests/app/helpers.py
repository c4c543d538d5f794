import csv
import json

import numpy as np
import torch
from hydra import compose, initialize_config_dir

from lightning_sampling.app.main import CONFIG_DIR
from lightning_sampling.app.train import train


def trained(folder, *overrides, epochs=3):
    quiet = [f"output_dir={folder}", f"trainer.max_epochs={epochs}", "trainer.accelerator=cpu"]
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        score = train(compose("train", [*quiet, *overrides]))
    metrics = json.loads((folder / "metrics.json").read_text())
    assert score in metrics.values()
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

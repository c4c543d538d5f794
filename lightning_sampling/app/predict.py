"""Predict a new table or folder of images with a checkpoint from `train.py`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.app.checkpoints import read_checkpoint
from lightning_sampling.app.classifier import Classifier
from lightning_sampling.app.config import build
from lightning_sampling.app.files import write_predictions
from lightning_sampling.datamodules.splitting import load_arrays
from lightning_sampling.datamodules.table import TableDataModule
from lightning_sampling.errors import SamplingError, listing

_RECIPE_KEY = "lightning_sampling_data"
_KEPT_OPTIONS = {
    "lightning_sampling.TableDataModule": (),
    "lightning_sampling.ImageDataModule": ("eval_transform", "mode", "white"),
}
_SAFE_TARGETS = {
    *_KEPT_OPTIONS,
    "lightning_sampling.SplitDataModule",
    "lightning_sampling.ImageTransform",
    *(f"lightning_sampling.app.nets.{name}" for name in ("MLP", "SmallCNN", "PretrainedNet")),
}


class DataRecipe(Callback):
    """Puts into each checkpoint the part of the data config that reading new inputs needs."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        kept = _KEPT_OPTIONS.get(config["_target_"], ())
        self.recipe = {name: config[name] for name in ("_target_", *kept) if name in config}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[_RECIPE_KEY] = self.recipe


def predict(
    checkpoint_path: str,
    inputs: str,
    output: str,
    *,
    trust: bool = False,
    decision: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Classifier:
    """Write one row a sample, in input order. `options` go to the DataModule."""
    if Path(output).resolve() in (Path(inputs).resolve(), Path(checkpoint_path).resolve()):
        raise SamplingError(f"The output {output} would overwrite an input: choose another name.")
    checkpoint = read_checkpoint(checkpoint_path)
    if _RECIPE_KEY not in checkpoint or "net" not in checkpoint.get("hyper_parameters", {}):
        raise SamplingError(f"{checkpoint_path} is not from train.py's reference classifier.")
    recipe, settings = checkpoint[_RECIPE_KEY], checkpoint["hyper_parameters"]
    if recipe["_target_"] not in _KEPT_OPTIONS:
        recipe = {"_target_": "lightning_sampling.SplitDataModule"}
    if not trust and (
        foreign := set(map(str, _targets([recipe, settings["net"]]))) - _SAFE_TARGETS
    ):
        raise SamplingError(
            f"The checkpoint would call {listing(sorted(foreign))}. If you trust it, add --trust."
        )
    model = Classifier(**settings | ({"decision": decision} if decision else {}))
    model.load_state_dict(checkpoint["state_dict"])

    is_table = TableDataModule.checkpoint_key in checkpoint
    options |= {"batch_size": batch_size or (4096 if is_table else 64)}
    if recipe["_target_"] in _KEPT_OPTIONS:
        data = build(recipe, predict_path=inputs, **options)
    else:
        data = build(recipe, predict=_arrays(inputs, settings["input_shape"]), **options)
    if is_table:
        data.load_state_dict(checkpoint[TableDataModule.checkpoint_key])

    trainer = Trainer(devices=1, logger=False, enable_checkpointing=False)
    batches: Any = trainer.predict(model, data)
    probabilities, predicted = (torch.cat(column).numpy() for column in zip(*batches, strict=True))
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    identifiers = data.identifiers("predict")
    write_predictions(
        Path(output), identifiers, {"predicted": predicted}, probabilities, model.class_names
    )
    return model


def _arrays(path: str, shape: list[int]) -> Any:
    dataset = load_arrays(path)
    if list(dataset.arrays[0].shape[1:]) != shape:
        raise SamplingError(
            f"{path} has the shape {dataset.arrays[0].shape}, but samples must be {shape}."
        )
    return dataset


def _targets(config: Any) -> Iterator[Any]:
    """Every `_target_`, and every interpolation, which could assemble one."""
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield config["_target_"]
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from _targets(value)
    elif isinstance(config, str) and "${" in config:
        yield config

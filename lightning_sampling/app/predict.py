"""Predict a new table or folder of images with a checkpoint from `train.py`."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_sampling.app.checkpoints import read_checkpoint
from lightning_sampling.app.classifier import Classifier, decision_rule
from lightning_sampling.app.config import build
from lightning_sampling.app.files import write_predictions
from lightning_sampling.app.multilabel import MultiLabelClassifier
from lightning_sampling.app.nets import DEFAULT_PRETRAINED
from lightning_sampling.app.operating_point import Target
from lightning_sampling.app.scores import Evaluated
from lightning_sampling.app.settings import saved_settings
from lightning_sampling.app.summary import describe_scores
from lightning_sampling.datamodules.images import ImageDataModule
from lightning_sampling.datamodules.splitting import load_arrays
from lightning_sampling.datamodules.table import TableDataModule
from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import SamplingError, listed, listing
from lightning_sampling.integrations.lightning.data_state import restore_data
from lightning_sampling.labels.columns import LabelColumns
from lightning_sampling.labels.encoding import encode

_RECIPE_KEY = "lightning_sampling_data"
_KEPT_OPTIONS = {
    "lightning_sampling.TableDataModule": (),
    "lightning_sampling.ImageDataModule": ("eval_transform", "mode", "white"),
}
_PRETRAINED = "lightning_sampling.app.nets.PretrainedNet"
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
    force: bool = False,
    trust: bool = False,
    decision: str | None = None,
    target: Target | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Classifier:
    """Write one row a sample, in input order, and score those that have labels.

    `options` go to the DataModule.
    """
    _check_output(Path(output), [inputs, checkpoint_path], force)
    checkpoint, recipe = _read_trusted(checkpoint_path, trust)
    model = _model_of(checkpoint, decision, target or Target())
    is_table = TableDataModule.checkpoint_key in checkpoint
    options |= {"batch_size": batch_size or (4096 if is_table else 64)}
    if recipe["_target_"] in _KEPT_OPTIONS:
        data = build(recipe, predict_path=inputs, **options)
    else:
        data = build(recipe, predict=_arrays(inputs, model.hparams["input_shape"]), **options)
    restore_data(data, checkpoint)

    shown = sys.stdout.isatty()
    trainer = Trainer(
        devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=shown
    )
    batches: Any = trainer.predict(model, data)
    probabilities, predicted = (torch.cat(column) for column in zip(*batches, strict=True))
    identifiers, classes = data.identifiers("predict"), {"predicted": predicted.numpy()}
    write_predictions(Path(output), identifiers, classes, probabilities.numpy(), model.class_names)
    if found := _labels_of(data, saved_settings(checkpoint), model):
        labels, known = map(torch.from_numpy, found)
        results = Evaluated(probabilities[known], predicted[known], labels[known].long())
        if known.any():
            print(describe_scores(model, results, "labelled rows"))
            print("Rows that the model was trained on flatter these scores.\n")
        if not known.all() and (known.any() or is_table):
            print(
                f"{(~known).sum():,} row(s) have no label that the model knows, and are not in any "
                f"score. It knows {listing(model.class_names, 5)}."
            )
    return model


def _check_output(output: Path, inputs: list[str], force: bool) -> None:
    if output.resolve() in [Path(path).resolve() for path in inputs]:
        raise SamplingError(f"The output {output} would overwrite an input: choose another name.")
    if output.is_dir() or output.suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl", ".ckpt"):
        raise SamplingError(f"Cannot write {output}: name a .csv or a .parquet file.")
    if output.is_file() and not force:
        raise SamplingError(f"{output} exists. Choose another name with -o, or add --force.")


def _read_trusted(path: str, trust: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint, and the config of a DataModule for new inputs."""
    checkpoint = read_checkpoint(path)
    if _RECIPE_KEY not in checkpoint or "net" not in checkpoint.get("hyper_parameters", {}):
        raise SamplingError(f"{path} is not from train.py's reference classifier.")
    recipe = checkpoint[_RECIPE_KEY]
    if recipe["_target_"] not in _KEPT_OPTIONS:
        recipe = {"_target_": "lightning_sampling.SplitDataModule"}
    loaded = set(map(str, _targets([recipe, checkpoint["hyper_parameters"]["net"]])))
    if not trust and (foreign := loaded - _SAFE_TARGETS):
        raise SamplingError(
            f"The checkpoint would load {listing(sorted(foreign))}. If you trust it, add --trust."
        )
    return checkpoint, recipe


def _model_of(checkpoint: dict[str, Any], decision: str | None, target: Target) -> Classifier:
    settings = dict(checkpoint["hyper_parameters"])
    settings["decision"] = decision_rule(decision, target, settings["decision"])
    is_multilabel = "train_size" in settings
    model = (MultiLabelClassifier if is_multilabel else Classifier)(**settings)
    model.load_state_dict(checkpoint["state_dict"])
    model.target = target if target.given else None
    model.on_load_checkpoint(checkpoint)
    if (target.precision or target.recall) and not any(model.curves):
        raise SamplingError(
            "The checkpoint has no validation scores to choose a threshold on. Give --threshold, "
            "or run train.py again in its folder, with positives in the validation set."
        )
    return model


def _labels_of(
    data: Any, settings: Mapping[str, Any], model: Classifier
) -> tuple[Array, Array] | None:
    """From a table's label columns, or from class folders; and which samples have known ones."""
    exact = bool(settings.get("data.exact_labels"))
    if isinstance(data, TableDataModule) and (tables := data.to_predict):
        names = listed(settings.get("data.label"))
        if names and all(name in tables.files[0].file for name in names):
            wanted = LabelColumns(names, settings.get("data.label_separator"), exact)
            return wanted.look_up([*map(tables.spelt, names)], model.class_names)
    if isinstance(data, ImageDataModule) and not isinstance(model, MultiLabelClassifier):
        folders = [path.partition("/")[0] or "/" for path in data.identifiers("predict")["file"]]
        return LabelColumns(["folder"], exact=exact).look_up([encode(folders)], model.class_names)
    return None


def _arrays(path: str, shape: list[int]) -> Any:
    dataset = load_arrays(path)
    if list(dataset.arrays[0].shape[1:]) != shape:
        raise SamplingError(
            f"{path} has the shape {dataset.arrays[0].shape}, but samples must be {shape}."
        )
    return dataset


def _targets(config: Any) -> Iterator[Any]:
    """Every `_target_`, every interpolation, which could assemble one, and every hub model."""
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield config["_target_"]
        if config.get("_target_") == _PRETRAINED and config.get("name") != DEFAULT_PRETRAINED:
            yield f"the model {config.get('name')}"
        config = list(config.values())
    if isinstance(config, list | tuple):
        for value in config:
            yield from _targets(value)
    elif isinstance(config, str) and "${" in config:
        yield config

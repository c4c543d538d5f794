"""Build the model that a config names, for the data at hand."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule
from omegaconf import DictConfig

from lightning_sampling.app.classifier import Classifier, decision_rule
from lightning_sampling.app.config import factory, plain, target_of
from lightning_sampling.app.multilabel import MultiLabelClassifier
from lightning_sampling.app.operating_point import Target
from lightning_sampling.datamodules.module import SamplingDataModule
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.labels.finding import find_labels, find_multilabels


def build_model(
    config: DictConfig, data: SamplingDataModule, target: Target, resumed: Mapping[str, Any]
) -> LightningModule:
    """A run that is `resumed` from a checkpoint keeps its rule and aim, unless given others."""
    options = plain(config.model)
    if Classifier not in getattr(target_of(options), "__mro__", ()):
        if target.given:
            raise SamplingError("threshold is for the reference classifier: unset it.")
        own: LightningModule = factory(options, _recursive_="net" not in options)()
        return own
    if getattr(data, "is_multilabel", False) and target_of(options) is Classifier:
        options["_target_"] = MultiLabelClassifier
    given, stored = options.get("decision"), resumed.get("hyper_parameters", {}).get("decision")
    options["decision"] = decision_rule(given, target, stored)
    model: Classifier = factory(options, _recursive_=False)(**_describe(data))
    model.target = target if target.given or given else None
    return model


def load_weights(model: LightningModule, saved: Mapping[str, Any], path: str) -> None:
    own = model.state_dict()
    if unfit := [name for name in own if name not in saved or saved[name].shape != own[name].shape]:
        raise SamplingError(f"{path} does not fit this model at {listing(unfit, 5)}.")
    model.load_state_dict(saved, strict=False)


def _describe(data: Any) -> dict[str, Any]:
    """What the reference classifier needs to know about the data."""
    train = data.dataset("train")
    try:
        shape = list(train[0][0].shape)
    except SamplingError:
        data.setup("fit")  # It names all that cannot be read, and not only the first.
        raise
    if getattr(data, "is_multilabel", False):
        tags, names = find_multilabels(train).tags, data.class_names
        counts, more = (
            np.bincount(tags.classes, tags.counts, len(names)),
            {"train_size": len(train)},
        )
    else:
        (names, counts), more = _classes_of(data), {}
    counts = counts.astype(int).tolist()
    return {"input_shape": shape, "class_names": names, "train_counts": counts, **more}


def _classes_of(data: SamplingDataModule) -> tuple[list[str], Any]:
    labels = find_labels(data.dataset("train"))
    if not labels.index_logits:
        raise SamplingError(
            f"The classifier needs labels from 0 up, not {listing(labels.classes, 5)}."
        )
    names = getattr(data, "class_names", None) or labels.output_names()
    if len(names) < 2:
        raise SamplingError(f"Every label is {names[0]!r}: a classifier needs two classes.")
    return names, np.bincount(labels.classes, labels.counts, len(names))

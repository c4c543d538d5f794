"""What a checkpoint says about the DataModule that it was trained with."""

from collections.abc import Mapping
from typing import Any

from lightning_sampling.loading.naming import as_plain_data

CHECKPOINT_KEY = "lightning_sampling"
"""The sampler's state has a key of its own, which no renamed class can lose."""

_BEGAN_KEY = "lightning_sampling_began_in_format"


def save_data(data: Any, checkpoint: dict[str, Any]) -> None:
    checkpoint[_BEGAN_KEY] = getattr(data, "began_in_format", None)
    if key := getattr(data, "checkpoint_key", None):
        checkpoint[key] = data.state_dict()
    for key in ("hyper_parameters", "datamodule_hyper_parameters"):
        # `weights_only=True` loads neither a class nor a partial.
        if type(saved := checkpoint.get(key)) is dict:
            checkpoint[key] = {name: as_plain_data(value) for name, value in saved.items()}


def restore_data(data: Any, checkpoint: Mapping[str, Any]) -> None:
    if began_in_first_format(checkpoint) and getattr(data, "began_in_format", 1) != 1:
        data.keep_first_defaults()
    if (key := getattr(data, "checkpoint_key", "")) in checkpoint:
        data.load_state_dict(checkpoint[key])


def began_in_first_format(checkpoint: Mapping[str, Any]) -> bool:
    return bool(checkpoint.get(_BEGAN_KEY, CHECKPOINT_KEY in checkpoint) == 1)

"""Saved states: their format, and whether one belongs to a sampler."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lightning_sampling.errors import SamplingError

FORMAT = 2

_WEIGHTS_ONLY = (
    "To keep only the weights, load them with YourModule.load_from_checkpoint(path) and call fit "
    "without ckpt_path (train.py: weights=PATH)."
)


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], here: str, there: str) -> str:
    names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
    if "sampler" in names:
        names = ["sampler"]  # Its settings differ as a matter of course.
    return "; ".join(
        f"{name} is {ours.get(name)!s:.80} {here} but {theirs.get(name)!s:.80} {there}"
        for name in names
    )


def to_stored(value: Any) -> Any:
    """A copy in tensors and primitives, which is all that `weights_only=True` loads."""
    if isinstance(value, dict):
        return {key: to_stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_stored, value))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return torch.tensor(value) if isinstance(value, np.ndarray) else value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    raise SamplingError(
        f"A {type(value).__name__} cannot be saved as feedback. Its attributes, or what its "
        "state_dict returns, must be NumPy arrays of numbers, numbers, strings, lists or dicts."
    )


def from_stored(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: from_stored(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(from_stored, value))
    return value.numpy(force=True).copy() if isinstance(value, torch.Tensor) else value


def upgraded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """A state of any released format, in the current one."""
    if state.get("format") == 1:
        state = _from_format_1(dict(state))
    if state.get("format") != FORMAT:
        raise SamplingError(
            f"This sampler state has format {state.get('format')!r}, and this release reads up to "
            f"format {FORMAT}. Upgrade lightning_sampling. {_WEIGHTS_ONLY}"
        )
    return state


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    if "blocks" in state:
        learned = {"validated": state["validated"], "is_measured": state["validated"] >= 0}
        if "weights" in state:
            learned = {"of_samples": state["weights"], "velocities": state["velocities"]}
        state["feedback"] = learned | {"epoch_mean": state["prior_scale"]}
    if state["fingerprint"]["sampler"] == "OwnSourcesSampler":
        defaults = {"replacement": False, "shuffle": True, "repeat": 1}
        state["fingerprint"] = defaults | state["fingerprint"]
    # Such a run never reshuffled a circle, and moved its schedules by the epoch alone.
    return state | {"format": 2, "reshuffles": False, "run_steps": None}


def check_state(state: Mapping[str, Any], fingerprint: Mapping[str, Any], replicas: int) -> None:
    saved = state["fingerprint"]
    batch, own = saved["global_batch_size"], fingerprint["global_batch_size"]
    if batch and own and batch != own:
        if batch % replicas:
            fix = f"Use a number of devices that divides {batch}, with global_batch_size={batch}."
        else:
            fix = f"Set batch_size={batch // replicas}, or global_batch_size={batch}."
        raise SamplingError(
            f"The checkpoint's global batch is {batch}, but this run's is "
            f"{fingerprint['global_batch_size']} on {replicas} device(s). {fix} {_WEIGHTS_ONLY}"
        )
    if changed := differences(fingerprint, saved, "here", "in the checkpoint"):
        raise SamplingError(f"Cannot resume: {changed}. Undo the change. {_WEIGHTS_ONLY}")

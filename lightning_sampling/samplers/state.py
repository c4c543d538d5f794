"""Decide whether a saved state belongs to a sampler, and say what differs if it does not."""

from collections.abc import Mapping
from typing import Any

from lightning_sampling.errors import SamplingError

FORMAT = 1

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


def check_state(state: Mapping[str, Any], fingerprint: Mapping[str, Any], replicas: int) -> None:
    if state.get("format") != FORMAT:
        raise SamplingError(
            f"This sampler state has format {state.get('format')!r}, and this release reads format "
            f"{FORMAT}. Upgrade lightning_sampling. {_WEIGHTS_ONLY}"
        )
    saved = state["fingerprint"]
    if (batch := saved["global_batch_size"]) != fingerprint["global_batch_size"]:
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

"""Catch settings that would be silently ignored."""

from collections.abc import Iterator, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from omegaconf import DictConfig, OmegaConf

from lightning_sampling.app.config import plain
from lightning_sampling.core.errors import SamplingError
from lightning_sampling.datamodules.reading import OPTION_DEFAULTS
from lightning_sampling.samplers.state import differences

_KEY = "lightning_sampling_settings"
_TOP_LEVEL = {
    *("data", "sampler", "model", "trainer", "callbacks", "logger", "hydra"),
    *("seed", "preview", "ckpt_path", "weights", "monitor", "output_dir"),
}
# These may change with the machine. The sampler checks the global batch for itself.
_MOVABLE = (*OPTION_DEFAULTS, "batch_size", "path", "root", "features", "labels")


def check_top_level(config: DictConfig) -> None:
    """Hydra advises `+epochs=2` for an unknown key, which nothing would read."""
    text = OmegaConf.to_yaml(config)
    for key in map(str, config):
        if key not in _TOP_LEVEL and f"${{{key}" not in text:
            raise SamplingError(
                f"Nothing reads the setting {key!r}. Settings belong to a group, as in "
                "trainer.max_epochs, model.lr or data.batch_size; --help lists them."
            )


class SavedSettings(Callback):
    """Keeps the model's and the data's settings in checkpoints, to compare on a resume."""

    def __init__(self, config: DictConfig) -> None:
        groups = {group: plain(config[group]) for group in ("model", "data")}
        self.settings = {key: value for key, value in _flat(groups) if not key.endswith(_MOVABLE)}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[_KEY] = self.settings

    def check(self, checkpoint: Mapping[str, Any], path: str) -> None:
        saved = checkpoint.get(_KEY, {})
        shared = saved.keys() & self.settings.keys()  # A later release may add settings.
        ours, theirs = (
            {key: side[key] for key in sorted(shared)} for side in (self.settings, saved)
        )
        if changed := differences(ours, theirs, "here", "in the checkpoint"):
            raise SamplingError(
                f"Cannot resume from {path}: {changed}. Undo the change, or start a run in another "
                "folder; weights=PATH keeps the trained weights."
            )


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value

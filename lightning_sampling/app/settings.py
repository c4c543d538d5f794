"""Catch settings that would be silently ignored."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from omegaconf import DictConfig, OmegaConf, open_dict

from lightning_sampling.app.checkpoints import best_state
from lightning_sampling.app.config import plain
from lightning_sampling.datamodules.images import ImageDataModule
from lightning_sampling.datamodules.module import SamplingDataModule
from lightning_sampling.engine.schedules import Switch
from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.data_state import CHECKPOINT_KEY
from lightning_sampling.loading.options import OPTION_DEFAULTS
from lightning_sampling.samplers.state import differences

_KEY = "lightning_sampling_settings"
_TOP_LEVEL = {
    *("data", "sampler", "model", "trainer", "callbacks", "logger", "hydra"),
    *("seed", "preview", "trace", "ckpt_path", "weights", "monitor", "threshold", "output_dir"),
}
# These may change with the machine. The sampler checks the global batch for itself.
_MOVABLE = {*OPTION_DEFAULTS, "batch_size", "global_batch_size", "eval_batch_size", "root"}
# These change nothing that was trained.
_MOVABLE |= {"decision", "verify", "cache_gb"}
# Files may move too, so they are told apart by what they hold.
_PATHS = {"path", "val_path", "test_path", "features", "labels"}
_PRIORITY_PRESETS = {
    "mix": ("switch", 1),
    "prior_weight": (4, 1),
    "combine": ("add", "multiply"),
    "alpha": (1, 0.7),
}
_BLOCKS, _BLOCK_BYTES, _IMAGES = 256, 1 << 14, 16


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
    """Keeps the run's settings in checkpoints, to compare on a resume."""

    def __init__(self, config: DictConfig, data: SamplingDataModule) -> None:
        groups = {group: plain(config[group]) for group in ("model", "data", "sampler", "monitor")}
        self.settings = {
            key: _described(value) if key.startswith("data.") and name in _PATHS else value
            for key, value in _flat(groups)
            if (name := key.rpartition(".")[2]) not in _MOVABLE
        }
        if isinstance(data, ImageDataModule):
            files = data.dataset("train").dataset.paths
            some = (files[at] for at in range(0, len(files), len(files) // _IMAGES + 1))
            self.settings["the images"] = f"checksum {_checksum(filter(os.path.isfile, some))}"

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[_KEY] = self.settings

    def check(self, checkpoint: Mapping[str, Any], path: str) -> None:
        saved = saved_settings(checkpoint)
        shared = saved.keys() & self.settings.keys()  # A later release may add settings.
        ours, theirs = (
            {key: side[key] for key in sorted(shared)} for side in (self.settings, saved)
        )
        if changed := differences(ours, theirs, "here", "in the checkpoint"):
            raise SamplingError(
                f"Cannot resume from {path}: {changed}. Undo the change, or start a run in another "
                "folder; weights=PATH keeps the trained weights."
            )


def saved_settings(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    saved = dict(checkpoint.get(_KEY, {}))
    if saved and "monitor" not in saved:  # Format 1.
        saved["monitor"] = best_state(checkpoint).get("monitor", "val/balanced_accuracy")
        if saved.get("data.decimal") is None:  # It was guessed, and may now have to be given.
            saved.pop("data.decimal", None)
    return saved


def keep_first_preset(config: DictConfig, checkpoint: Mapping[str, Any]) -> None:
    """A run that began on format 1's `sampler=priority` goes on with it, under the same command."""
    began = checkpoint.get(CHECKPOINT_KEY, {}).get("fingerprint", {})
    is_later = "sampler.focus" in saved_settings(checkpoint) or config.sampler.get("focus")
    if "combine" not in began or is_later:
        return
    with open_dict(sampler := config.sampler):
        sampler.pop("focus", None)  # So its later checkpoints are known by the same sign.
        began = began | {"mix": "switch" if began["mix"] == str(Switch()) else None}
        for name, (first, now) in _PRIORITY_PRESETS.items():
            if (began[name], sampler.get(name)) == (first, now):
                sampler[name] = first


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _described(path: Any) -> Any:
    if not isinstance(path, str) or not os.path.exists(found := os.path.expanduser(path)):
        return path
    return "a folder" if os.path.isdir(found) else f"a file with checksum {_checksum([found])}"


def _checksum(paths: Iterable[str]) -> str:
    """Of small files whole, and of large ones from their size and evenly spaced blocks."""
    total = 0
    for path in paths:
        size = os.path.getsize(path)
        total = zlib.crc32(str(size).encode(), total)
        with open(path, "rb") as file:
            for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
                file.seek(start)
                total = zlib.crc32(file.read(_BLOCK_BYTES), total)
    return f"{total:08x}"

"""A run's folder: only one run uses it, and it holds all that the run needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch import Callback, LightningModule, Trainer
from omegaconf import DictConfig, OmegaConf

from lightning_sampling.app.checkpoints import best_state, read_checkpoint
from lightning_sampling.app.files import replacing, write_text
from lightning_sampling.errors import SamplingError, warn_about_data

_RANKS = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
# A killed run's workers may hold its lock until they notice, which takes them five seconds.
_PATIENCE = 6


def is_first_process() -> bool:
    """Whether this is rank 0, before a Trainer can say."""
    return all(os.environ.get(name, "0") == "0" for name in _RANKS)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds the lock, and so frees it however the process ends."""
    lock = FileLock(folder / ".lock", timeout=_PATIENCE)
    try:
        if is_first_process():
            lock.acquire()
    except Timeout:
        raise SamplingError(
            f"Another run is using {folder}. Wait for it, or choose another hydra.run.dir."
        ) from None
    try:
        yield
    finally:
        lock.release()


def resume_point(folder: Path, given: str | None) -> tuple[str | None, dict[str, Any]]:
    """The folder's own progress comes first, so that a requeued command does not start over."""
    if (last := folder / "checkpoints" / "last.ckpt").exists():
        try:
            return str(last), read_checkpoint(last)
        except SamplingError as error:
            if not given:
                raise SamplingError(
                    f"{last} is damaged. To go on from the best checkpoint, add "
                    f"ckpt_path={last.with_name('best.ckpt')}"
                ) from error
            warn_about_data(f"{last} is damaged, and will be replaced.")
    return (given, read_checkpoint(given)) if given else (None, {})


def adopt_best(folder: Path, path: str, checkpoint: dict[str, Any]) -> None:
    """Copy in the best checkpoint so far of a run that goes on in another folder."""
    state = best_state(checkpoint)
    name = Path(state.get("best_model_path", "")).name
    theirs, ours = Path(path).parent / name, folder / "checkpoints" / name
    if is_first_process() and theirs.is_file() and not ours.exists():
        best = read_checkpoint(theirs)
        is_from_before = best["global_step"] <= checkpoint["global_step"]
        if is_from_before and best_state(best).get("best_model_score") == state["best_model_score"]:
            with replacing(ours) as file:
                file.write(theirs.read_bytes())


class SavedConfig(Callback):
    """Writes `.hydra/` once the settings are accepted. Hydra would, before they can be refused."""

    def __init__(self, folder: Path, config: DictConfig) -> None:
        parts: dict[str, Any] = {"config": config}
        if HydraConfig.initialized():
            parts |= {
                "hydra": HydraConfig.instance().cfg,
                "overrides": HydraConfig.get().overrides.task,
            }
        self._texts = {
            folder / ".hydra" / f"{name}.yaml": OmegaConf.to_yaml(part)
            for name, part in parts.items()
        }

    def write(self) -> None:
        for path, text in self._texts.items() if is_first_process() else ():
            write_text(path, text)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.write()  # The sampler has checked its state by now.

"""Base classes that suit the Lightning package that the program uses.

`lightning.pytorch` and `pytorch_lightning` are separate copies of the same classes, and a Trainer
accepts only its own. Ours derive from those of each package that is imported by now. If neither is,
the program's choice is still to come, so they derive from both.
"""

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lightning_sampling.errors import SamplingError
from lightning_sampling.integrations.lightning.trainers import PACKAGES, lightning_of

__all__ = ["Callback", "DataModule", "LightningModule", "Trainer", "check_package", "default_hook"]

_NAMES = [name for name in PACKAGES if name in sys.modules] or [
    name for name in PACKAGES if find_spec(name.partition(".")[0])
]
_PACKAGES = [*map(import_module, _NAMES)]
_MIXED = (
    "The program mixes `lightning` and `pytorch_lightning`: lightning_sampling was loaded when "
    "only {0} was imported. Import every Trainer, module and callback from one of the two."
)

if TYPE_CHECKING:
    from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
else:
    LightningModule, Trainer = _PACKAGES[0].LightningModule, _PACKAGES[0].Trainer  # For types only.

    class Callback(*(package.Callback for package in _PACKAGES)):
        pass

    class LightningDataModule(*(package.LightningDataModule for package in _PACKAGES)):
        pass


def check_package(trainer: Trainer) -> None:
    if lightning_of(trainer) not in _PACKAGES:
        raise SamplingError(_MIXED.format(*_NAMES))


def default_hook(name: str, data: Any, owner: type) -> Any:
    """Lightning tells whether a hook is overridden by comparing it with its own package's."""
    trainer = getattr(data, "trainer", None)
    package = _PACKAGES[0] if trainer is None else lightning_of(trainer)
    return getattr(package.LightningDataModule, name).__get__(data, owner)


class _DefaultHook:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, data: Any, owner: type) -> Any:
        return default_hook(self._name, data, owner)


class DataModule(LightningDataModule):
    if not TYPE_CHECKING and len(_PACKAGES) > 1:
        # If these passed for overridden, Lightning would skip the model's own.
        on_before_batch_transfer = _DefaultHook()
        transfer_batch_to_device = _DefaultHook()
        on_after_batch_transfer = _DefaultHook()

    def __iter__(self) -> Iterator[Any]:
        """The other package's Trainer takes a DataModule for a loader."""
        cause = _MIXED.format(*_NAMES) if len(_NAMES) == 1 else ""
        raise SamplingError(f"A DataModule was used as a loader. {cause}".strip())

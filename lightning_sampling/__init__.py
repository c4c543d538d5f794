"""Lightning DataModules and samplers for imbalanced and multi-source training."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lightning_sampling._api import *  # noqa: F403
else:
    # Names load on first use, so that the command line can answer --help without importing torch.

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            api = import_module("lightning_sampling._api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'lightning_sampling' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")

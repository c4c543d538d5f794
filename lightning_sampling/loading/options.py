"""What a loader accepts."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from torch.utils.data import DataLoader, IterableDataset

from lightning_sampling.data.collate import Collate
from lightning_sampling.errors import SamplingError, listing, whole_number


class LoaderOptions(TypedDict, total=False):
    """Those of a `DataLoader`, beside `num_workers`; and whether a loader feeds a GPU itself."""

    collate_fn: Any
    pin_memory: bool
    timeout: float
    worker_init_fn: Callable[[int], None] | None
    multiprocessing_context: Any
    prefetch_factor: int | None
    persistent_workers: bool
    in_order: bool
    device_feed: bool


OPTION_DEFAULTS: dict[str, Any] = {
    "num_workers": 0,
    "collate_fn": Collate(),
    "pin_memory": False,
    "timeout": 0,
    "worker_init_fn": None,
    "multiprocessing_context": None,
    "prefetch_factor": None,
    "persistent_workers": False,
    "in_order": True,
    "device_feed": False,
}


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - OPTION_DEFAULTS.keys():
        raise SamplingError(
            f"{listing(sorted(unknown))} is not a loader option. The sampler decides the batches, "
            f"and takes its own as sampler=partial(...); "
            f"the loader takes {listing(OPTION_DEFAULTS)}."
        )
    if not options.get("in_order", True):
        raise SamplingError(
            "in_order=False would let timing decide the order of batches, so that losses and "
            "checkpoints could not be matched to samples. Remove it."
        )
    whole_number("num_workers", options.get("num_workers", 0), least=0)
    if options.get("prefetch_factor") is not None:
        whole_number("prefetch_factor", options["prefetch_factor"])


def check_dataset(dataset: Any) -> None:
    if isinstance(dataset, DataLoader):
        raise SamplingError("Give the DataLoader's dataset: the loader is built here.")
    if isinstance(dataset, tuple) and all(hasattr(part, "shape") for part in dataset):
        raise SamplingError("A tuple of arrays is no dataset: wrap them as ArrayDataset(x, y).")
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise SamplingError(
            f"{type(dataset).__name__} is not a map-style dataset: a sampler needs __len__ and "
            "__getitem__ to choose samples, which an IterableDataset does not allow."
        )


def prefetch_of(options: Mapping[str, Any]) -> int:
    return int(options.get("num_workers", 0) * (options.get("prefetch_factor") or 2))

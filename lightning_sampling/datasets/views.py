"""Wrappers that keep a dataset's rows as they are."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch.utils.data import Dataset

from lightning_sampling.core.errors import SamplingError, whole_number


class DatasetView(Dataset[Any]):
    """The rows of `dataset`, in the same order, so its labels and groups hold for the view too."""

    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]


class TransformedDataset(DatasetView):
    """Apply `transform` to the first item of each (input, label, ...) sample."""

    def __init__(self, dataset: Any, transform: Callable[[Any], Any]) -> None:
        self.dataset, self.transform = dataset, transform

    def __getitem__(self, index: int) -> Any:
        first, *others = self.dataset[index]
        return self.transform(first), *others


class LabelledDataset(DatasetView):
    """A dataset with labels given from outside. Its groups, sources and weights stay its own."""

    def __init__(self, dataset: Any, labels: Any) -> None:
        self.dataset, self.labels = dataset, labels


class LazyDataset(DatasetView):
    """A dataset of known length that `build` opens on first use, once in each process."""

    def __init__(self, build: Callable[[], Any], length: int) -> None:
        self._build, self._length = build, whole_number("length", length, least=0)

    def __len__(self) -> int:
        return self._length

    @cached_property
    def dataset(self) -> Any:
        opened = self._build()
        if len(opened) != self._length:
            raise SamplingError(
                f"{self._build!r} was declared to have {self._length:,} samples but has "
                f"{len(opened):,}. Correct its length."
            )
        return opened


def unwrapped(dataset: Any) -> Any:
    """What lies below any transforms and labels. It opens no lazy dataset."""
    while isinstance(dataset, TransformedDataset | LabelledDataset):
        dataset = dataset.dataset
    return dataset

"""Wrappers that keep a dataset's rows as they are, so that its columns show through."""

from typing import Any

from torch.utils.data import Dataset


class DatasetView(Dataset[Any]):
    """The rows of `dataset`, in the same order, so its labels and groups hold for the view too."""

    dataset: Any
    is_lazy = False
    """Whether a look at `dataset` opens it."""

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]


class LabelledDataset(DatasetView):
    """A dataset with labels given from outside. Its groups, sources and weights stay its own."""

    def __init__(self, dataset: Any, labels: Any) -> None:
        self.dataset, self.labels = dataset, labels


def unwrapped(dataset: Any) -> Any:
    """What lies below any transforms and labels. It opens no lazy dataset."""
    while isinstance(dataset, DatasetView) and not dataset.is_lazy:
        dataset = dataset.dataset
    return dataset

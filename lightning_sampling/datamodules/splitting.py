"""A DataModule that splits one labelled dataset, and the base of those that read files."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset

from lightning_sampling.data.arrays import ArrayDataset
from lightning_sampling.data.splits import Splitter, split_numbers
from lightning_sampling.data.ties import copies_in_array
from lightning_sampling.data.wrappers import TransformedDataset
from lightning_sampling.datamodules.module import SamplingDataModule, build_if_callable
from lightning_sampling.engine.arrays import Array
from lightning_sampling.engine.strata import Rows
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_labels, with_labels
from lightning_sampling.labels.multilabel import MultiLabels
from lightning_sampling.labels.views import unwrapped


class SplitData(NamedTuple):
    """A whole dataset, its labels, and the rows of each split."""

    dataset: Any
    labels: Labels | MultiLabels
    rows: dict[str, Any]


class SplitDataModule(SamplingDataModule):
    """Splits a dataset by label, or by group, time or a given split, alike on every rank.

    Args:
        dataset: any map-style dataset, or a callable that builds one.
        val_size, test_size: the parts to hold out.
        split_seed: apart from `seed`, so that runs with other seeds are scored on the same rows.
        groups: a group for each sample; no group is then on both sides of a split.
        times: a time for each sample; the latest are then for testing.
        splits: "train", "val" or "test" for each sample.
        keep_together: keep copies of a sample on one side, if they are in arrays or files.
        transform, eval_transform: for the first item of each sample, in and out of training.
        options: as in `SamplingDataModule`. `labels` are those of the whole dataset.
    """

    def __init__(
        self,
        dataset: Any = None,
        *,
        val_size: float = 0.15,
        test_size: float = 0.15,
        split_seed: int = 0,
        groups: Any = None,
        times: Any = None,
        splits: Any = None,
        keep_together: bool = True,
        transform: Callable[[Any], Any] | None = None,
        eval_transform: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.splitter = Splitter(val_size, test_size, split_seed)
        self.keep_together = keep_together
        self.transform, self.eval_transform = transform, eval_transform
        self._given_dataset, self._given_labels = dataset, self.labels
        self._groups, self._times, self._splits = groups, times, splits

    def load(self) -> SplitData:
        """Open and split the data. Subclasses override this."""
        dataset, given = build_if_callable(self._given_dataset), self._given_labels
        inner = unwrapped(dataset)
        if isinstance(inner, Subset) and len(np.unique(inner.indices)) < len(inner):
            raise SamplingError(
                "This dataset repeats samples, whose copies would land on both sides of a split. "
                "Split the original, and repeat with a sampler."
            )
        labels = find_labels(with_labels(dataset, given))
        has_inputs = isinstance(dataset, ArrayDataset) and len(dataset.arrays) > 1
        finds_copies = self.keep_together and has_inputs
        rows = self.splitter(
            labels,
            groups=None if self._groups is None else find_labels(self._groups),
            times=None if self._times is None else _orderable(self._times),
            given=None if self._splits is None else split_numbers(find_labels(self._splits)),
            ties={"their input": copies_in_array(_on_host(dataset.arrays[0]))}
            if finds_copies
            else {},
        )
        if given is not None:
            self.sample_by(labels, rows)
        return SplitData(dataset, labels, rows)

    def keep_first_defaults(self) -> None:
        super().keep_first_defaults()
        self.keep_together = False
        self.forget_data()

    def forget_data(self) -> None:
        """Read and split again when next asked."""
        self._datasets.clear()
        self.sampler = None
        vars(self).pop("whole", None)

    def forget_training_set(self) -> None:
        super().forget_training_set()
        dataset, labels, rows = self.whole
        if len(dataset) != len(labels):
            raise SamplingError(
                f"The dataset has gone from {len(labels):,} samples to {len(dataset):,}, but its "
                "split is fixed. Split it yourself, and give the parts to SamplingDataModule."
            )
        if self._given_labels is not None and type(self).load is SplitDataModule.load:
            self.sample_by(find_labels(with_labels(dataset, self._given_labels)), rows)

    def sample_by(self, labels: Labels, rows: dict[str, Any]) -> None:
        """Have the sampler see these labels of the whole dataset in place of its own."""
        self.labels, self.val_labels = labels.take(rows["train"]), labels.take(rows["val"])

    @cached_property
    def whole(self) -> SplitData:
        return self.load()

    @property
    def class_names(self) -> list[str]:
        """A name for each output of a model, whose position is the label."""
        labels = self.whole.labels
        return (labels if isinstance(labels, Labels) else labels.tags).output_names()

    @property
    def is_multilabel(self) -> bool:
        return isinstance(self.whole.labels, MultiLabels)

    def rows(self, split: str) -> Any:
        """The positions of a split's samples in the whole dataset."""
        return self.whole.rows[split]

    def describe(self) -> str:
        sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in self.whole.rows.items())
        return f"Samples: {sizes}."

    def identifiers(self, split: str, at: Rows = slice(None)) -> dict[str, Sequence[Any]]:
        """Columns that tell which samples a split's are, or those `at` some of its positions."""
        rows: Any = np.arange(len(self.dataset(split))) if split == "predict" else self.rows(split)
        return {"row": rows[at] + 1}

    def build_dataset(self, split: str) -> Any:
        if split == "predict":
            return _transformed(super().build_dataset(split), self.eval_transform)
        rows = self.rows(split)
        return self._part(rows, for_training=split == "train") if len(rows) else None

    def _part(self, rows: Any, for_training: bool) -> Any:
        transform = self.transform if for_training else self.eval_transform
        return _transformed(Subset(self.whole.dataset, rows), transform)

    def _unaugmented_training_set(self) -> Any:
        return self._part(self.rows("train"), for_training=False)


def _on_host(array: Any) -> Any:
    """In a form that tells equal rows apart from others."""
    if isinstance(array, torch.Tensor):
        return (array.view(torch.int16) if array.dtype == torch.bfloat16 else array).numpy(
            force=True
        )
    return array


def _transformed(dataset: Any, transform: Callable[[Any], Any] | None) -> Any:
    return (
        dataset if dataset is None or transform is None else TransformedDataset(dataset, transform)
    )


def targets_of(labels: Labels | MultiLabels) -> tuple[Array, list[str]]:
    """What a dataset serves for labels that were read from files, and the classes' names."""
    if isinstance(labels, Labels):
        return labels.codes.astype(np.int64), labels.class_names
    return labels.matrix(), labels.tags.class_names


def load_arrays(features: str, labels: str | None = None) -> ArrayDataset:
    """Map `.npy` files into memory. Pickled objects are refused."""
    try:
        arrays = [
            np.load(path, mmap_mode="r", allow_pickle=False) for path in (features, labels) if path
        ]
    except (OSError, ValueError) as error:
        raise SamplingError(
            f"Cannot read an array ({error}). Give .npy files of numbers or text."
        ) from error
    if labels is None:
        return ArrayDataset(*arrays)
    found = find_labels(arrays[1])  # Labels such as 1 and 2, or -1 and 1, are two classes.
    return ArrayDataset(arrays[0], found.codes.astype(np.int64), classes=found.class_names)


def _orderable(times: Any) -> Array:
    """Text would sort alphabetically, and so put the future into the training set."""
    array = np.asarray(times)
    if not any(isinstance(time, str | bytes) for time in array[:1]):
        return array
    with suppress(ValueError):  # As a date, "20240131" would be a year.
        return array.astype(np.float64)
    try:
        return array.astype("datetime64[us]")
    except ValueError as error:
        raise SamplingError(
            f"times holds text that is no ISO date ({error}). Give numbers, datetimes, or text "
            "such as '2024-01-31 09:30'."
        ) from error

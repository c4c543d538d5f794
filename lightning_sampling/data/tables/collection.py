"""The labels and splits that one or more table files give their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_sampling.data.splits import SPLITS, Splitter, split_numbers
from lightning_sampling.data.tables.columns import Columns
from lightning_sampling.data.tables.file import TableFile, first_seen_order
from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.errors import SamplingError, one_of
from lightning_sampling.labels.encoding import Labels, encode
from lightning_sampling.labels.spelling import check_class_count, name_classes


@dataclass(frozen=True)
class TableFormat:
    """What a file cannot always say about itself."""

    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        one_of("decimal", self.decimal or ".", (".", ","))
        one_of("date_order", self.date_order or "dmy", ("dmy", "mdy", "ymd"))

    def open(
        self, path: str, expected: Sequence[str], known_readings: Mapping[str, str] | None = None
    ) -> Columns:
        choices = {"number": self.decimal, "date": self.date_order}
        return Columns(
            TableFile(path, expected, self.encoding), choices, self.missing, known_readings or {}
        )


class Tables:
    """Files by split name, read as one table with the training file's rows first."""

    def __init__(self, files: Mapping[str, Columns]) -> None:
        self._splits, self.files = list(files), list(files.values())

    def texts(self, name: str) -> Array:
        return np.concatenate([columns.file.texts(name) for columns in self.files])

    def labels(self, name: str, exact: bool) -> Labels:
        files, what = [columns.file for columns in self.files], f"the column {name!r}"
        check_class_count(files[0].count_distinct(name) // 2, len(files[0]), what)
        parts = [file.factorise(name) for file in files]
        spellings = sorted({text for texts, _ in parts for text in texts})
        position = {text: index for index, text in enumerate(spellings)}
        codes = [
            np.array([position[text] for text in texts], np.uint32)[codes] for texts, codes in parts
        ]
        return name_classes(spellings, np.concatenate(codes), what, exact)

    def categories(self, name: str) -> Labels:
        parts = [columns.categories(name) for columns in self.files]
        return Labels.join([Labels(codes, values) for values, codes in parts])

    def split(
        self,
        splitter: Splitter,
        labels: Labels,
        group: str | None,
        time: str | None,
        column: str | None,
    ) -> dict[str, Any]:
        groups = None if group is None else self._groups(group)
        return splitter(
            labels, groups, None if time is None else self._times(time), self._given(column)
        )

    def _groups(self, name: str) -> Labels:
        identities = np.concatenate([columns.identities(name) for columns in self.files])
        groups = encode(first_seen_order(identities))
        _, first_rows = np.unique(groups.codes, return_index=True)
        return Labels(groups.codes, self.texts(name)[first_rows].tolist())

    def _times(self, name: str) -> Array:
        if (kind := self.files[0].kind_of(name)) not in ("date", "number"):
            raise SamplingError(f"The column {name!r} holds neither dates nor numbers to split by.")
        return np.concatenate([columns.numbers(name, kind) for columns in self.files])

    def _given(self, column: str | None) -> Ints | None:
        if column is not None and len(self.files) > 1:
            raise SamplingError("Give a split column or separate files, not both.")
        if column is not None:
            return split_numbers(self.categories(column))
        numbers = np.array([SPLITS.index(split) for split in self._splits], np.uint8)
        return np.repeat(numbers, [len(columns.file) for columns in self.files])

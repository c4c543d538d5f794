"""The labels and splits that one or more tables give their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_sampling.data.splits import SPLITS, Splitter, split_numbers
from lightning_sampling.data.tables.columns import Columns
from lightning_sampling.data.tables.features import NEEDLESS_DECIMALS
from lightning_sampling.data.tables.file import TableFile, factorise, tidied
from lightning_sampling.data.tables.formats import pa, pc
from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.errors import SamplingError, one_of, warn_about_data
from lightning_sampling.labels.columns import LabelColumns
from lightning_sampling.labels.encoding import Labels, encode
from lightning_sampling.labels.multilabel import MultiLabels


@dataclass(frozen=True)
class TableFormat:
    """What a file cannot always say about itself."""

    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    header: bool = True

    def __post_init__(self) -> None:
        one_of("decimal", self.decimal or ".", (".", ","))
        one_of("date_order", self.date_order or "dmy", ("dmy", "mdy", "ymd"))

    def open(
        self, source: Any, expected: Sequence[str], habits: dict[str, Any], is_training: bool
    ) -> Columns:
        file = TableFile(source, expected if self.header else None, self.encoding)
        choices = {"number": self.decimal, "date": self.date_order}
        return Columns(file, choices, self.missing, habits, is_training)


class Tables:
    """Files by split name, read as one table with the training file's rows first."""

    def __init__(self, files: Mapping[str, Columns]) -> None:
        self._splits, self.files = list(files), list(files.values())

    def cells(self, name: str) -> Any:
        return pa.chunked_array([c for each in self.files for c in each.file.cells(name).chunks])

    def spelt(self, name: str) -> Labels:
        """A column's texts as they are, with a class for each."""
        texts, codes = factorise(self.cells(name))
        return Labels(codes, texts.to_pylist())

    def skip_unlabelled(self, wanted: LabelColumns) -> None:
        """If that is wanted. Call it before any column is read."""
        for columns in self.files if wanted.unlabelled == "skip" else ():
            file, spelt = columns.file, Tables({"": columns}).spelt
            if (blank := wanted.unlabelled_rows([*map(spelt, wanted.names)])).all():
                raise SamplingError(f"No row of {file.name} has a label.")
            if blank.any():
                warn_about_data(f"Left out {blank.sum():,} row(s) of {file.name} with no label.")
                file.kept = np.flatnonzero(~blank)

    def labels(self, wanted: LabelColumns) -> Labels | MultiLabels:
        return wanted.read([*map(self.spelt, wanted.names)])

    def categories(self, name: str) -> Labels:
        parts = []
        for values, codes in (columns.categories(name) for columns in self.files):
            plain, merged = np.unique(
                [NEEDLESS_DECIMALS.sub(r"\1", value) for value in values], return_inverse=True
            )
            parts.append(Labels(merged[codes], plain.tolist()))
        return Labels.join(parts)

    def identities(self, name: str) -> Ints:
        """A number for each value, by first appearance, and -1 where there is none."""
        text = tidied(self.cells(name))
        _, codes = factorise(pc.replace_substring_regex(text, NEEDLESS_DECIMALS.pattern, r"\1"))
        return np.where(pc.equal(text, ""), -1, codes)

    def split(
        self,
        splitter: Splitter,
        labels: Labels | MultiLabels,
        by: Mapping[str, str | None],
        ties: Mapping[str, Ints],
    ) -> dict[str, Any]:
        """`by` names the columns, if any, for "group", "time" and "split"."""
        groups = None if by["group"] is None else self.groups(by["group"])
        times = None if by["time"] is None else self._times(by["time"])
        return splitter(labels, groups, times, self._given(by["split"]), ties)

    def groups(self, name: str) -> Labels:
        if (blank := (codes := self.identities(name)) < 0).any():
            raise SamplingError(f"{blank.sum():,} row(s) have no {name!r}: fill them in.")
        _, first_rows = np.unique(codes, return_index=True)
        return Labels(encode(codes).codes, self.cells(name).take(first_rows).to_pylist())

    def values(self, name: str) -> Array | Labels:
        """A column's numbers, or else its groups."""
        if self.files[0].kind_of(name) != "number":
            return self.groups(name)
        return np.concatenate([columns.numbers(name, "number") for columns in self.files])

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

"""A DataModule for a table, in a file or in memory."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from lightning_sampling.data.arrays import ArrayDataset
from lightning_sampling.data.tables.collection import TableFormat, Tables
from lightning_sampling.data.tables.columns import Columns
from lightning_sampling.data.tables.features import count_features, encode_features, fit_encodings
from lightning_sampling.data.tables.file import TableFile
from lightning_sampling.data.tables.roles import feature_kinds, refuse_totals, ties_of
from lightning_sampling.data.ties import refuse_same_file
from lightning_sampling.datamodules.splitting import SplitData, SplitDataModule, targets_of
from lightning_sampling.engine.strata import Rows
from lightning_sampling.errors import SamplingError, listed, listing, whole_number
from lightning_sampling.integrations.lightning.callback import SamplingCallback
from lightning_sampling.labels.columns import LabelColumns
from lightning_sampling.labels.encoding import Labels, cross
from lightning_sampling.labels.spelling import fold

Names = str | Sequence[str] | None


class TableDataModule(SplitDataModule):
    """Serves (features, label) rows. Its preprocessing is saved in checkpoints.

    Args:
        path: a CSV, TSV, Excel, JSON Lines or Parquet file, or a pandas, Polars or Arrow table.
        label: the column of classes; or several columns, each of which says yes or no to a label.
        label_separator: what joins the labels of a row, if it can have several.
        unlabelled: "refuse" rows without a label, or "skip" them.
        val_path, test_path: separate files for those splits.
        predict_path: rows to predict, for which `path` is not needed once a checkpoint is loaded.
        id: columns that are no features, and are copied to predictions. Rows that share one stay
            on one side of a split.
        ignore: other columns that are no features.
        categorical: columns that hold categories although they look like numbers.
        numeric: columns that are features although they look like row numbers.
        group, time, split: the column to split by. Only `time` is also a feature.
        strata: columns to cross with the label, so that the sampler sees each combination.
        source: the column whose values `ConcatSampler` mixes.
        columns: those that the sampler's `within` or `bucket_by` may name, beside `group`.
        max_categories: a column's commonest categories get a feature each, and the rest none.
        exact_labels: keep labels apart that differ in spaces or letter case.
        encoding, decimal, date_order, missing, header: see the manual's page on data.
        options: as in `SplitDataModule`.
    """

    checkpoint_key = "TableDataModule"
    """Lightning files state under the class's name. With this, a subclass finds it too."""

    def __init__(
        self,
        path: Any = None,
        label: Names = None,
        *,
        val_path: Any = None,
        test_path: Any = None,
        predict_path: Any = None,
        label_separator: str | None = None,
        unlabelled: str = "refuse",
        id: Names = None,
        ignore: Names = None,
        categorical: Names = None,
        numeric: Names = None,
        group: str | None = None,
        time: str | None = None,
        split: str | None = None,
        strata: Names = None,
        source: str | None = None,
        columns: Names = None,
        max_categories: int = 64,
        exact_labels: bool = False,
        encoding: str = "utf-8",
        decimal: str | None = None,
        date_order: str | None = None,
        missing: Names = None,
        header: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        given = {"train": path, "val": val_path, "test": test_path}
        self.paths = {split: path for split, path in given.items() if path is not None}
        self.label = LabelColumns(listed(label), label_separator, exact_labels, unlabelled)
        self.id, self.ignore, self.predict_path = listed(id), listed(ignore), predict_path
        self.categorical, self.numeric = listed(categorical), listed(numeric)
        self.split_by = {"group": group, "time": time, "split": split}
        self.strata, self.source, self.columns = listed(strata), source, listed(columns)
        self.max_categories = whole_number("max_categories", max_categories)
        self.format = TableFormat(encoding, decimal, date_order, listed(missing), header)
        self._fitted: dict[str, Any] = {}
        self._identifiers: dict[str, dict[str, Any]] = {}
        self.to_predict: Tables | None = None
        """The table at `predict_path`, once it is read."""

    @property
    def class_names(self) -> list[str]:
        return list(self.state_dict().get("classes") or super().class_names)

    @property
    def num_features(self) -> int:
        return count_features(self._preprocessing()["features"])

    def state_dict(self) -> dict[str, Any]:
        return self._fitted

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Use a checkpoint's preprocessing from here on, whatever this table would have given."""
        if state_dict != self._fitted:
            self._fitted = state_dict
            self.forget_data()

    def keep_first_defaults(self) -> None:
        super().keep_first_defaults()
        self.label = replace(self.label, separator=self.label.separator or "")

    def load(self) -> SplitData:
        if "train" not in self.paths or not self.label.names:
            raise SamplingError("A table needs path=FILE and label=COLUMN.")
        refuse_same_file(self.paths)
        habits = self._fitted["habits"] if self._fitted else _first_habits(self.format.missing)
        tables = Tables(
            {
                split: self._open(path, self.label.names, habits, split == "train")
                for split, path in self.paths.items()
            }
        )
        tables.skip_unlabelled(self.label)
        for columns in tables.files if self.began_in_format > 1 else ():
            refuse_totals(columns)
        labels, first = tables.labels(self.label), tables.files[0]
        kinds = self._feature_kinds(first)
        for columns in tables.files:
            columns.survey(kinds)
        ids = [] if self.split_by["time"] else self.id  # A customer has a past and a future.
        ties = ties_of(tables, kinds, ids) if self.keep_together else {}
        rows = tables.split(self.splitter, labels, self.split_by, ties)
        targets, classes = targets_of(labels)
        self._fit(first, kinds, rows["train"], classes)
        if self.strata and not isinstance(labels, Labels):
            raise SamplingError("strata needs one label a row: unset it.")
        if self.strata and isinstance(labels, Labels):
            self.sample_by(cross([labels, *map(tables.categories, self.strata)]), rows)
        self._identifiers = {"labelled": self._ids(tables, self.id)}
        sources = None if self.source is None else tables.categories(self.source)
        levels: dict[str, Any] = {name: tables.values(name) for name in self.columns}
        levels |= {name: tables.groups(name) for name in listed(self.split_by["group"])}
        features = encode_features(self._fitted["features"], tables.files)
        dataset = ArrayDataset(features, targets, classes=classes, sources=sources, columns=levels)
        return SplitData(dataset, labels, rows)

    def build_dataset(self, split: str) -> Any:
        if split != "predict" or self.predict_path is None:
            return super().build_dataset(split)
        fitted = self._preprocessing()
        names = [feature["name"] for feature in fitted["features"]]
        columns = self._open(self.predict_path, names, fitted["habits"], is_training=False)
        if layout := fitted.get("headerless"):
            columns.file.rename(_layout_of(columns.file, *layout))
        if self.began_in_format > 1:
            refuse_totals(columns)
        self.to_predict = tables = Tables({split: columns})
        present = [name for name in fitted["id"] if name in columns.file]
        self._identifiers[split] = self._ids(tables, present)
        return ArrayDataset(encode_features(fitted["features"], [columns]))

    def setup(self, stage: str | None = None) -> None:
        # A checkpoint is loaded after setup, and its preprocessing decides how new rows are read.
        if stage != "predict":
            super().setup(stage)
        elif self.trainer is not None:
            SamplingCallback.attach(self.trainer)

    def describe(self) -> str:
        lines, features = [super().describe()], self._fitted["features"]
        for kind in dict.fromkeys(feature["kind"] for feature in features):
            names = (feature["name"] for feature in features if feature["kind"] == kind)
            lines.append(f"Read as {kind}: {listing(names, 10)}.")
        return "\n".join(lines)

    def identifiers(self, split: str, at: Rows = slice(None)) -> dict[str, Sequence[Any]]:
        count = len(self.dataset(split))
        rows = (np.arange(count) if split == "predict" else self.rows(split))[at]
        columns = self._identifiers.get("predict" if split == "predict" else "labelled", {})
        found: Any = {name: np.asarray(column.take(rows)) for name, column in columns.items()}
        return found or super().identifiers(split, at)

    def _preprocessing(self) -> dict[str, Any]:
        """A checkpoint's, or else what the training rows give."""
        if not self._fitted:
            self.dataset("train")
        return self._fitted

    def _open(
        self, source: Any, expected: Sequence[str], habits: dict[str, Any], is_training: bool
    ) -> Columns:
        missing = [*self.format.missing, *self._fitted.get("missing", ())]
        header = self.format.header and not self._fitted.get("headerless")
        return replace(self.format, missing=missing, header=header).open(
            source, expected, habits, is_training and not self._fitted
        )

    def _feature_kinds(self, columns: Columns) -> dict[str, str]:
        by = self.split_by
        apart = [*self.label.names, *self.id, *self.ignore, *listed(by["group"])]
        apart += listed(by["split"])
        if not self._fitted:
            named = dict.fromkeys(listed(by["time"])) | dict.fromkeys(self.numeric, "number")
            named |= dict.fromkeys(self.categorical, "category")
            return feature_kinds(columns, apart, named)
        kinds = {feature["name"]: feature["kind"] for feature in self._fitted["features"]}
        if used := [name for name in apart if fold(name) in map(fold, kinds)]:
            raise SamplingError(
                f"The checkpoint has {listing(used, 5)} among its features: train a new model."
            )
        return kinds

    def _fit(self, columns: Columns, kinds: dict[str, str], rows: Any, classes: list[str]) -> None:
        """Fill in what no checkpoint has given."""
        fitted = self._fitted or {
            "features": fit_encodings(columns, kinds, rows, self.max_categories),
            "missing": list(self.format.missing),
            "habits": columns.final_habits(kinds),
            "headerless": None
            if self.format.header
            else [columns.file.names, list(self.label.names)],
        }
        self._fitted = {"classes": classes, "id": self.id} | fitted
        if [*map(fold, classes)] != [*map(fold, self._fitted["classes"])]:
            raise SamplingError(f"The checkpoint's classes are not those of {columns.file.name}.")

    def _ids(self, tables: Tables, names: Sequence[str]) -> dict[str, Any]:
        if names or all(each.file.kept is None for each in tables.files):
            return {name: tables.cells(name) for name in names}
        files = [each.file for each in tables.files]
        numbers = [np.arange(len(file)) if file.kept is None else file.kept for file in files]
        return {"row": np.concatenate(numbers) + 1}


def _layout_of(file: TableFile, names: list[str], labels: list[str]) -> list[str]:
    """Without a header, new rows have the training file's columns, with or without the labels."""
    for layout in (names, [name for name in names if name not in labels]):
        if len(layout) == len(file.names):
            return layout
    raise SamplingError(
        f"{file.name} has {len(file.names)} columns, and the training file had {len(names)} and no "
        "header. Give the same columns in the same order; the labels may be left out."
    )


def _first_habits(missing: Sequence[str]) -> dict[str, Any]:
    """Databases write 9999-12-31 or 0001-01-01 for no date."""
    numbers = [float(text) for text in missing if re.fullmatch(r"-?\d+(\.\d+)?", text)]
    span = [datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1000, 2900)]
    return {"missing numbers": numbers, "plausible dates": span}

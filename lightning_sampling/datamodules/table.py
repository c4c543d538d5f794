"""A DataModule for a CSV, TSV or Parquet table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_sampling.data.arrays import ArrayDataset
from lightning_sampling.data.tables.collection import TableFormat, Tables
from lightning_sampling.data.tables.columns import Columns
from lightning_sampling.data.tables.features import count_features, encode_features, fit_encodings
from lightning_sampling.datamodules.splitting import SplitData, SplitDataModule
from lightning_sampling.errors import SamplingError, listing, warn_about_data, whole_number
from lightning_sampling.integrations.lightning.callback import SamplingCallback
from lightning_sampling.labels.encoding import Labels, cross
from lightning_sampling.labels.spelling import fold

Names = str | Sequence[str] | None


class TableDataModule(SplitDataModule):
    """Serves (features, label) rows. Its preprocessing is saved in checkpoints.

    Args:
        path, label: the file, and its column of classes.
        val_path, test_path: separate files for those splits.
        predict_path: rows to predict, for which `path` is not needed once a checkpoint is loaded.
        id: columns that are no features, and are copied to predictions.
        ignore: other columns that are no features.
        categorical: columns that hold categories although they look like numbers.
        group, time, split: the column to split by. Only `time` is also a feature.
        strata: columns to cross with the label, so that the sampler sees each combination.
        source: the column whose values `ConcatSampler` mixes.
        max_categories: a column's commonest categories get a feature each, and the rest none.
        exact_labels: keep labels apart that differ in spaces or letter case.
        encoding, decimal, date_order, missing: see the manual's page on data.
        options: as in `SplitDataModule`.
    """

    checkpoint_key = "TableDataModule"
    """Lightning files state under the class's name. With this, a subclass finds it too."""

    def __init__(
        self,
        path: str | None = None,
        label: str | None = None,
        *,
        val_path: str | None = None,
        test_path: str | None = None,
        predict_path: str | None = None,
        id: Names = None,
        ignore: Names = None,
        categorical: Names = None,
        group: str | None = None,
        time: str | None = None,
        split: str | None = None,
        strata: Names = None,
        source: str | None = None,
        max_categories: int = 64,
        exact_labels: bool = False,
        encoding: str = "utf-8",
        decimal: str | None = None,
        date_order: str | None = None,
        missing: Names = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.paths = {"train": path, "val": val_path, "test": test_path}
        self.label, self.predict_path = label, predict_path
        self.id, self.ignore, self.categorical = _listed(id), _listed(ignore), _listed(categorical)
        self.group, self.time, self.split = group, time, split
        self.strata, self.source, self.exact_labels = _listed(strata), source, exact_labels
        self.max_categories = whole_number("max_categories", max_categories)
        self.format = TableFormat(encoding, decimal, date_order, _listed(missing))
        self._fitted: dict[str, Any] = {}
        self._identifiers: dict[str, dict[str, Any]] = {}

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
            self._datasets.clear()
            vars(self).pop("whole", None)

    def load(self) -> SplitData:
        if self.paths["train"] is None or self.label is None:
            raise SamplingError("A table needs path=FILE and label=COLUMN.")
        label = str(self.label)
        tables = Tables(
            {split: self._open(path, [label]) for split, path in self.paths.items() if path}
        )
        labels = tables.labels(label, self.exact_labels)
        kinds = {} if self._fitted else self._feature_kinds(tables.files[0], label)
        for other in tables.files[1:]:
            other.known_readings = other.known_readings or tables.files[0].proven_readings()
        rows = tables.split(self.splitter, labels, self.group, self.time, self.split)
        self._fitted = self._fitted or self._fit(tables.files[0], kinds, rows["train"], labels)
        if [*map(fold, labels.class_names)] != [*map(fold, self._fitted["classes"])]:
            raise SamplingError(f"The checkpoint's classes are not those of {self.paths['train']}.")
        if self.strata:
            self.sample_by(cross([labels, *map(tables.categories, self.strata)]), rows)
        self._identifiers["test"] = {name: tables.texts(name)[rows["test"]] for name in self.id}
        dataset = ArrayDataset(
            encode_features(self._fitted["features"], tables.files),
            labels.codes.astype(np.int64),
            classes=labels.names,
            sources=None if self.source is None else tables.categories(self.source),
        )
        return SplitData(dataset, labels, rows)

    def build_dataset(self, split: str) -> Any:
        if split != "predict" or self.predict_path is None:
            return super().build_dataset(split)
        fitted = self._preprocessing()
        columns = self._open(self.predict_path, [feature["name"] for feature in fitted["features"]])
        present = [name for name in fitted["id"] if name in columns.file]
        self._identifiers[split] = {name: columns.file.texts(name) for name in present}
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

    def identifiers(self, split: str) -> dict[str, Sequence[Any]]:
        self.dataset(split)
        return self._identifiers.get(split) or super().identifiers(split)

    def _preprocessing(self) -> dict[str, Any]:
        """A checkpoint's, or else what the training rows give."""
        if not self._fitted:
            self.dataset("train")
        return self._fitted

    def _open(self, path: str, expected: Sequence[str]) -> Columns:
        missing = [*self.format.missing, *self._fitted.get("missing", ())]
        return replace(self.format, missing=missing).open(
            path, expected, self._fitted.get("habits")
        )

    def _feature_kinds(self, columns: Columns, label: str) -> dict[str, str]:
        file = columns.file
        apart = [label, *self.id, *self.ignore, *_listed(self.group), *_listed(self.split)]
        skipped = set(map(file.position, apart))
        forced = set(map(file.position, self.categorical))
        for position in (at for at, name in enumerate(file.names) if not name):
            if file.query(f"SELECT count(c) FROM {file.stored(position)}")[0][0]:
                warn_about_data(
                    f"Column {position + 1} of {file.path.name} has no name, and is not used."
                )
        return {
            name: "category" if position in forced else columns.kind_of(name)
            for position, name in enumerate(file.names)
            if name and position not in skipped
        }

    def _fit(
        self, columns: Columns, kinds: dict[str, str], rows: Any, labels: Labels
    ) -> dict[str, Any]:
        return {
            "features": fit_encodings(columns, kinds, rows, self.max_categories),
            "classes": labels.class_names,
            "id": self.id,
            "missing": list(self.format.missing),
            "habits": columns.proven_readings(),
        }


def _listed(names: Any) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in (names if isinstance(names, list | tuple) else [names])]

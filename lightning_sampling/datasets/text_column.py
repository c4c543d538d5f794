"""One column of text, and the numbers that each way of reading it gives."""

from collections.abc import Collection, Mapping

import numpy as np

from lightning_sampling.core.arrays import Array, Floats
from lightning_sampling.datasets.readings import DECIMAL_DOT, NO_VALUE, PLAIN, READINGS
from lightning_sampling.datasets.table_file import DISTINCT_TEXTS, TableFile

_HEAD_ROWS = 2_000
_EXAMPLES = 2_000
_MOST_DISTINCT = 100_000
_IS_GAP = "list_contains($1, lower(trim(c)))"
_NAN = "'nan'::DOUBLE"


class TextColumn:
    """In expressions, `c` is a cell as written, and `v` the same trimmed and in lower case."""

    def __init__(self, file: TableFile, name: str, missing: Collection[str]) -> None:
        self._file, self._name = file, name
        self._parameters = [[*NO_VALUE, *(str(text).strip().lower() for text in missing)]]
        self._has_own_gaps = bool(missing)

    def read(self, kind: str, readings: Collection[str]) -> dict[str, Floats]:
        """The values, NaN where missing, under each of the readings that fits every row."""
        if kind not in PLAIN or (values := self._read_plain(PLAIN[kind])) is None:
            return self._read_cleaned({reading: READINGS[kind][reading] for reading in readings})
        fits = dict.fromkeys(readings, values)
        if "," not in fits:
            return fits
        if self._any(DECIMAL_DOT):
            del fits[","]
        elif self._any(r"regexp_matches(c, '\d\.')"):
            del fits[","]
            fits |= self._read_cleaned({",": READINGS[kind][","]})
        return fits

    def first(self, condition: str, within: int | None = None) -> str | None:
        """The first value `v` that meets a condition."""
        sql = f"SELECT v FROM {self._values(within)} WHERE {condition} LIMIT 1"
        return next(iter(self._query(sql)), None)

    def over_examples(self, aggregate: str) -> float:
        """An aggregate over the commonest distinct values `v` near the top."""
        head = f"FROM {self._values()} LIMIT {50 * _EXAMPLES}"
        examples = f"SELECT v FROM ({head}) GROUP BY v ORDER BY count(*) DESC, v LIMIT {_EXAMPLES}"
        return float(self._query(f"SELECT coalesce({aggregate}, 0) FROM ({examples})")[0])

    def share(self, condition: str) -> float:
        return self.over_examples(f"avg(({condition})::INT)")

    def _read_plain(self, value: str) -> Floats | None:
        value = f"coalesce({value}, CASE WHEN {_IS_GAP} THEN {_NAN} END)"
        if self._has_own_gaps:  # Such as -999, which would pass for a number.
            value = f"CASE WHEN {_IS_GAP} THEN {_NAN} ELSE {value} END"
        # The head comes first, so that a column of another kind is not read to its end.
        if (
            len(self._file) > 10 * _HEAD_ROWS
            and self._whole(value, self._cells(_HEAD_ROWS)) is None
        ):
            return None
        return self._whole(value, self._cells())

    def _read_cleaned(self, values: Mapping[str, str]) -> dict[str, Floats]:
        likely = [r for r in values if self.first(f"({values[r]}) IS NULL", _HEAD_ROWS) is None]
        if not likely:
            return {}
        # Parsing is slow, and dates and flags repeat: each spelling is read only once.
        repeats = self._file.count_distinct(self._name) <= min(len(self._file) / 4, _MOST_DISTINCT)
        rows = self._file.factorise(self._name)[1] if repeats else slice(None)
        cleaned = (
            f"(SELECT c, lower(trim(c)) AS v FROM {DISTINCT_TEXTS if repeats else self._cells()})"
        )
        fits = {}
        for reading in likely:
            value = f"CASE WHEN {_IS_GAP} THEN {_NAN} ELSE {values[reading]} END"
            if (found := self._whole(value, cleaned)) is not None:
                fits[reading] = found[rows]
        return fits

    def _whole(self, value: str, relation: str) -> Floats | None:
        """None if any value is NULL."""
        found = self._query(f"SELECT {value} FROM {relation}")
        return None if np.ma.is_masked(found) else np.asarray(found)

    def _any(self, condition: str) -> bool:
        sql = f"SELECT 1 FROM {self._cells()} WHERE {condition} LIMIT 1"
        return self._file.query(sql).fetchone() is not None

    def _cells(self, most: int | None = None) -> str:
        return self._file.cells(self._name, most)

    def _values(self, most: int | None = None) -> str:
        return f"(SELECT lower(trim(c)) AS v FROM {self._cells(most)} WHERE NOT {_IS_GAP})"

    def _query(self, sql: str) -> Array:
        return self._file.column(sql, self._parameters)

"""One column of text, and the numbers that each way of reading it gives."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from lightning_sampling.data.tables.file import DISTINCT_TEXTS, TableFile
from lightning_sampling.data.tables.readings import DECIMAL_DOT, NEEDS, NO_VALUE, PLAIN, READINGS
from lightning_sampling.engine.arrays import Floats

_HEAD_ROWS = 2_000
_EXAMPLES = 2_000
_MOST_DISTINCT = 100_000
_IS_GAP = "list_contains(getvariable('gaps'), lower(trim(c)))"
_HAS_DOT = r"contains(c, '.') AND regexp_matches(c, '\d')"
_NAN = "'nan'::DOUBLE"


def declare_gaps(file: TableFile, missing: Collection[str]) -> None:
    """Tell the file's columns which texts mean "no value", beside the usual ones."""
    gaps = [*NO_VALUE, *(str(text).strip().lower() for text in missing)]
    file.query("SET VARIABLE gaps = $1", [gaps])


class TextColumn:
    """In expressions, `c` is a cell as written, and `v` the same trimmed and in lower case."""

    def __init__(self, file: TableFile, name: str, has_own_gaps: bool) -> None:
        self._file, self._name, self._has_own_gaps = file, name, has_own_gaps

    def read(self, kind: str, readings: Collection[str]) -> dict[str, Floats]:
        """The values, NaN where missing, under each of the readings that fits every row."""
        # Most columns are plain numbers, for which a look at examples would only cost time.
        if kind == "number" and (values := self._read_plain(PLAIN[kind])) is not None:
            fits = {".": values} if "." in readings else {}
            return fits | self._read_with_comma(values) if "," in readings else fits
        if len(self.examples_with(NEEDS[kind])) < len(self.examples):
            return {}
        if kind == "date" and (values := self._read_plain(PLAIN[kind])) is not None:
            return dict.fromkeys(readings, values)
        return self._read_cleaned({reading: READINGS[kind][reading] for reading in readings})

    def first(self, condition: str, within: int | None = None) -> str | None:
        """The first value `v` that meets a condition."""
        sql = f"SELECT v FROM {self._values(within)} WHERE {condition} LIMIT 1"
        return next((value for (value,) in self._file.query(sql)), None)

    @cached_property
    def examples(self) -> list[str]:
        """The commonest distinct values `v` near the top."""
        return [value for (value,) in self._file.query(f"FROM {self._examples()}")]

    def examples_with(self, pattern: str) -> list[str]:
        return list(filter(re.compile(pattern).search, self.examples))

    def share(self, condition: str) -> float:
        """The part of the examples that meets a condition."""
        [(share,)] = self._file.query(f"SELECT avg(({condition})::INT) FROM {self._examples()}")
        return float(share)

    def _examples(self) -> str:
        head = f"FROM {self._values()} LIMIT {50 * _EXAMPLES}"
        return f"(SELECT v FROM ({head}) GROUP BY v ORDER BY count(*) DESC, v LIMIT {_EXAMPLES})"

    def _read_plain(self, value: str) -> Floats | None:
        value = f"coalesce({value}, CASE WHEN {_IS_GAP} THEN {_NAN} END)"
        if self._has_own_gaps:  # Such as -999, which would pass for a number.
            value = f"CASE WHEN {_IS_GAP} THEN {_NAN} ELSE {value} END"
        # The head comes first, so that a column of another kind is not read to its end.
        if len(self._file) > 5 * _HEAD_ROWS and self._whole(value, self._cells(_HEAD_ROWS)) is None:
            return None
        return self._whole(value, self._cells())

    def _read_with_comma(self, plain: Floats) -> dict[str, Floats]:
        """Plain numbers suit the decimal comma if they have no dot, or only such as in 1.234."""
        has_fractions = np.modf(plain[:_HEAD_ROWS])[0] > 0  # Spares the search for a dot.
        if not has_fractions.any() and not self._any(_HAS_DOT):
            return {",": plain}
        return {} if self._any(DECIMAL_DOT) else self._read_cleaned({",": READINGS["number"][","]})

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
        found = self._file.column(f"SELECT {value} FROM {relation}")
        return None if np.ma.is_masked(found) else np.asarray(found)

    def _any(self, condition: str) -> bool:
        sql = f"SELECT 1 FROM {self._cells()} WHERE {condition} LIMIT 1"
        return bool(self._file.query(sql))

    def _cells(self, most: int | None = None) -> str:
        return self._file.cells(self._name, most)

    def _values(self, most: int | None = None) -> str:
        return f"(SELECT lower(trim(c)) AS v FROM {self._cells(most)} WHERE NOT {_IS_GAP})"

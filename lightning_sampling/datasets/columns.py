"""Decide what each column of a table holds, and read it as numbers or as categories."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lightning_sampling.core.arrays import Floats, Ints
from lightning_sampling.core.errors import SamplingError, tell, within_limit
from lightning_sampling.datasets.readings import NO_VALUE, OPTION_OF_KIND, READINGS
from lightning_sampling.datasets.table_file import TableFile
from lightning_sampling.datasets.text import fold

MAX_CATEGORIES = 100_000
_NUMERIC_TYPES = ("INT", "FLOAT", "DOUBLE", "DECIMAL")
_DESCRIPTIONS = {"number": "a number", "flag": "true or false", "date": "a date"}
_EXAMPLES = 2_000


@dataclass
class Columns:
    """The typed columns of one file.

    Args:
        choices: the user's `decimal` and `date_order`, by kind of column.
        missing: more texts that mean "no value".
        habits: the readings that an earlier file proved to use, by kind. They only break ties.
    """

    file: TableFile
    choices: Mapping[str, str | None] = field(default_factory=dict)
    missing: Collection[str] = ()
    habits: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._fitting: dict[tuple[str, str], list[str]] = {}
        self._plain_numbers: dict[str, bool] = {}
        self._no_value = [*NO_VALUE, *(str(text).strip().lower() for text in self.missing)]

    def kind_of(self, name: str) -> str:
        """A key of `READINGS`, or "category". Mostly numbers or dates are never categories."""
        if (stored := self._stored_kind(name)) is not None:
            return stored
        for kind in READINGS:
            if self._readings_that_fit(name, kind):
                return kind
        self._refuse_near_miss(name)
        return "category"

    def proven(self, kind: str) -> str | None:
        """The reading that this file's unambiguous columns of a kind agree on."""
        sole = {fits[0] for (_, of), fits in self._fitting.items() if of == kind and len(fits) == 1}
        return sole.pop() if len(sole) == 1 else None

    def proven_readings(self) -> dict[str, str]:
        return {kind: reading for kind in OPTION_OF_KIND if (reading := self.proven(kind))}

    def survey(self, kinds: Mapping[str, str]) -> None:
        """Look at these columns first, so that one's spelling can settle another's."""
        for name, kind in kinds.items():
            if kind in READINGS and self._stored_kind(name) is None:
                self._readings_that_fit(name, kind)

    def numbers(self, name: str, kind: str) -> Floats:
        """Values, NaN where missing. A date is seconds since 1970, in UTC."""
        stored = self._stored_kind(name)
        reading = None if stored else self._reading(name, kind)
        if reading == "." and self._casts_plainly(name):
            values = self.file.column(
                f"SELECT coalesce(c{self.file.position(name)}::DOUBLE, 'nan') FROM data"
            )
        elif stored is None:
            value = READINGS[kind][str(reading)]
            values = self.file.column(
                f"SELECT coalesce(({value})::DOUBLE, 'nan') FROM {self._cleaned(name)}",
                [self._no_value],
            )
        elif (stored == "date") != (kind == "date"):
            raise self._not_a(kind, name, f"is stored as {_DESCRIPTIONS[stored]}")
        else:
            value = f"c{self.file.position(name)}"
            value = f"epoch({value})" if kind == "date" else f"{value}::DOUBLE"
            values = self.file.column(f"SELECT coalesce({value}, 'nan') FROM data")
        values[np.isinf(values)] = np.nan
        return values

    def categories(self, name: str) -> tuple[list[str], Ints]:
        self._stored_kind(name)  # Refuses lists and other nested types.
        text = self._token(name)
        fix = "If it is an identifier or free text, name it in id or ignore."
        within_limit(
            f"distinct values in {name!r}", self.file.count_distinct(text), fix, MAX_CATEGORIES
        )
        spellings, codes = self.file.factorise(text)
        values, merged = np.unique(
            np.array(list(map(fold, spellings)), object), return_inverse=True
        )
        return values.tolist(), merged.astype(codes.dtype)[codes]

    def identities(self, name: str) -> Ints:
        """A number for each row that is equal where the column is. Every row needs a value."""
        text = self._token(name)
        if blank := self.file.query(f"SELECT count(*) FROM data WHERE {text} = ''").fetchone()[0]:
            raise SamplingError(
                f"{blank:,} row(s) of {self.file.path} have no {name!r}: fill them in."
            )
        return self.file.column(f"SELECT hash({text}) FROM data")

    def _stored_kind(self, name: str) -> str | None:
        """None for text, whose kind has to be found."""
        stored = self.file.types[self.file.position(name)]
        if stored.startswith(("VARCHAR", "ENUM", "UUID", '"NULL"')) and not stored.endswith("]"):
            return None
        if not stored.endswith("]") and not stored.startswith(("STRUCT", "MAP", "UNION")):
            if stored.startswith(("DATE", "TIME", "INTERVAL")):
                return "date"
            if stored == "BOOLEAN":
                return "flag"
            if any(part in stored for part in _NUMERIC_TYPES):
                return "number"
        raise SamplingError(
            f"The column {name!r} has the type {stored}: name it in ignore, or flatten it."
        )

    def _any(self, name: str, condition: str) -> bool:
        """Whether a condition holds for some raw text `c` of a column."""
        texts = f"SELECT c{self.file.position(name)}::VARCHAR AS c FROM data"
        return bool(
            self.file.query(f"SELECT 1 FROM ({texts}) WHERE {condition} LIMIT 1").fetchall()
        )

    def _casts_plainly(self, name: str) -> bool:
        """Most columns need no cleaning, which costs ten times the cast."""
        if name not in self._plain_numbers:
            odd = "c IS NOT NULL AND (try_cast(c AS DOUBLE) IS NULL OR contains(c, '_'))"
            self._plain_numbers[name] = not self.missing and not self._any(name, odd)
        return self._plain_numbers[name]

    def _fits(self, name: str, kind: str, reading: str) -> bool:
        if kind == "number" and self._casts_plainly(name):
            # Only a dot that could part thousands leaves room for a decimal comma.
            decimal_dot = (
                r"contains(c, '.') AND NOT regexp_matches(c, '^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$')"
            )
            return reading == "." or not self._any(name, decimal_dot)
        if reading == "ymd" and not self.choices.get(kind) and not self._year_may_lead(name):
            return False
        return self._first(name, f"({READINGS[kind][reading]}) IS NULL") is None

    def _year_may_lead(self, name: str) -> bool:
        """Nearly every 31/01/24 is also a valid yy/mm/dd. But years vary less than days do."""
        first, last = (
            f"regexp_extract(v, '^(\\d\\d)\\W\\d\\d?\\W(\\d\\d?)\\b', {at})" for at in (1, 2)
        )
        sql = f"SELECT count(DISTINCT {first}) < count(DISTINCT {last}) FROM {self._examples(name)}"
        return self.habits.get("date") == "ymd" or bool(
            self.file.query(sql, [self._no_value]).fetchone()[0]
        )

    def _plain(self, name: str) -> str:
        return f"lower(trim({self.file.text_of(name)}))"

    def _token(self, name: str) -> str:
        """pandas writes 1 as 1.0 once its column has a gap."""
        return rf"regexp_replace({self._plain(name)}, '^(-?\d+)[.,]0$', '\1')"

    def _cleaned(self, name: str) -> str:
        """A relation with the one column `v`, which is NULL where there is no value."""
        texts = f"SELECT {self._plain(name)} AS t FROM data"
        return f"(SELECT CASE WHEN NOT list_contains($1, t) THEN t END AS v FROM ({texts}))"

    def _first(self, name: str, condition: str) -> str | None:
        sql = f"SELECT v FROM {self._cleaned(name)} WHERE v IS NOT NULL AND ({condition}) LIMIT 1"
        found = self.file.query(sql, [self._no_value]).fetchone()
        return None if found is None else str(found[0])

    def _readings_that_fit(self, name: str, kind: str) -> list[str]:
        if (name, kind) not in self._fitting:
            self._fitting[name, kind] = [
                reading
                for reading in READINGS[kind]
                if self.choices.get(kind) in (None, reading) and self._fits(name, kind, reading)
            ]
        return self._fitting[name, kind]

    def _reading(self, name: str, kind: str) -> str:
        fits = self._readings_that_fit(name, kind)
        if not fits:
            raise self._misfit(name, kind)
        if len(fits) == 1 or not self._any(name, r"regexp_matches(c, '[^\d\s]')"):
            return fits[0]
        one, *others = (READINGS[kind][reading] for reading in fits)
        differs = " OR ".join(f"({one}) <> ({other})" for other in others)
        if (doubtful := self._first(name, differs)) is None:
            return fits[0]
        if (settled := self.proven(kind) or self.habits.get(kind)) in fits:
            return str(settled)
        if kind == "number" and self._first(name, "NOT contains(v, '.')") is None:
            return "."  # Three decimals throughout. The other reading would only change the unit.
        options = " or ".join(f"{OPTION_OF_KIND[kind]}='{reading}'" for reading in fits)
        raise SamplingError(
            f"{doubtful!r} in the column {name!r} of {self.file.path} can be read in two ways, "
            f"and no other value settles it. Set {options}."
        )

    def _examples(self, name: str) -> str:
        head = f"SELECT v FROM {self._cleaned(name)} WHERE v IS NOT NULL LIMIT {50 * _EXAMPLES}"
        return f"(SELECT v FROM ({head}) GROUP BY v ORDER BY count(*) DESC, v LIMIT {_EXAMPLES})"

    def _share(self, name: str, condition: str) -> tuple[float, int]:
        """The part of some distinct values that meets a condition, and how many were looked at."""
        sql = f"SELECT avg(({condition})::INT), count(*) FROM {self._examples(name)}"
        share, count = self.file.query(sql, [self._no_value]).fetchone()
        return share, count

    def _refuse_near_miss(self, name: str) -> None:
        for kind in OPTION_OF_KIND:
            fits_any = " OR ".join(f"({value}) IS NOT NULL" for value in READINGS[kind].values())
            if self._share(name, fits_any)[0] > 0.5:
                raise self._misfit(name, kind)
        share, count = self._share(name, r"regexp_matches(v, '^[^\pL\d]{0,3}\d|^\pL{3}\.? \d')")
        if share > 0.9:
            example = self._first(name, r"regexp_matches(v, '\d')")
            if count > 50:
                raise self._not_a("number", name, f"holds values such as {example!r}")
            tell(f"The column {name!r} is read as categories, with values such as {example!r}.")

    def _misfit(self, name: str, kind: str) -> SamplingError:
        values = READINGS[kind]
        chosen: Any = self.choices.get(kind) or max(
            values, key=lambda reading: self._share(name, f"({values[reading]}) IS NOT NULL")[0]
        )
        return self._not_a(
            kind, name, f"holds {self._first(name, f'({values[chosen]}) IS NULL')!r}"
        )

    def _not_a(self, kind: str, name: str, finding: str) -> SamplingError:
        return SamplingError(
            f"The column {name!r} of {self.file.path} {finding}, where {_DESCRIPTIONS[kind]} "
            "written like the others is expected. Correct it; or list the text in missing if it "
            "means no value; or name the column in categorical, id or ignore."
        )

"""Decide what each column of a table holds, and read it as numbers or as categories."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from lightning_sampling.data.tables.file import TableFile
from lightning_sampling.data.tables.readings import NEEDS, OPTION_OF_KIND, READINGS
from lightning_sampling.data.tables.text_column import TextColumn, declare_gaps
from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.errors import SamplingError, warn_about_data, within_limit
from lightning_sampling.labels.spelling import fold

MAX_CATEGORIES = 100_000
_NUMERIC_TYPES = ("INT", "FLOAT", "DOUBLE", "DECIMAL")
_DESCRIPTIONS = {"number": "a number", "flag": "true or false", "date": "a date"}
_SHORT_DATE = re.compile(r"(\d\d)\W\d\d?\W(\d\d?)\b")
_AMOUNT = r"^[\W_]{0,3}\d|^[^\W\d_]{3}\.? \d"  # Such as "<5", "12 kg" and "USD 3".
# pandas writes 1 as 1.0 once its column has a gap, and a spreadsheet may write 1.00.
_TOKEN = r"regexp_replace(lower(trim(c)), '^(-?\d+)[.,]00?$', '\1')"


@dataclass
class Columns:
    """The typed columns of one file.

    Args:
        choices: the user's `decimal` and `date_order`, by kind of column.
        missing: more texts that mean "no value".
        known_readings: those that an earlier file proved to use, by kind. They only break ties.
    """

    file: TableFile
    choices: Mapping[str, str | None] = field(default_factory=dict)
    missing: Collection[str] = ()
    known_readings: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        declare_gaps(self.file, self.missing)
        self._fitting: dict[tuple[str, str], dict[str, Floats]] = {}
        self._texts: dict[str, TextColumn] = {}
        self._categories: dict[str, tuple[list[str], Ints]] = {}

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
        found = (fits for (_, of), fits in self._fitting.items() if of == kind and len(fits) == 1)
        sole = {reading for fits in found for reading in fits}
        return sole.pop() if len(sole) == 1 else None

    def proven_readings(self) -> dict[str, str]:
        return {kind: reading for kind in OPTION_OF_KIND if (reading := self.proven(kind))}

    def survey(self, kinds: Mapping[str, str]) -> None:
        """Look at these columns first, so that one's spelling can settle another's."""
        for name in sorted(kinds, key=self.file.position):
            if kinds[name] in READINGS and self._stored_kind(name) is None:
                self._readings_that_fit(name, kinds[name])

    def numbers(self, name: str, kind: str) -> Floats:
        """Values, NaN where missing. A date is seconds since 1970, in UTC."""
        if (stored := self._stored_kind(name)) is None:
            reading = self._reading(name, kind)
            values = self._readings_that_fit(name, kind)[reading]
        elif (stored == "date") != (kind == "date"):
            raise self._not_a(kind, name, f"is stored as {_DESCRIPTIONS[stored]}")
        else:
            value = "epoch(c)" if kind == "date" else "c::DOUBLE"
            column = self.file.stored(self.file.position(name))
            values = self.file.column(f"SELECT coalesce({value}, 'nan') FROM {column}")
        values[np.isinf(values)] = np.nan
        return values

    def categories(self, name: str) -> tuple[list[str], Ints]:
        if name not in self._categories:
            self._stored_kind(name)  # Refuses lists and other nested types.
            fix = "If it is an identifier or free text, name it in id or ignore."
            count = self.file.count_distinct(name)
            within_limit(f"distinct values in {name!r}", count, fix, MAX_CATEGORIES)
            tokens, codes = self.file.factorise(name, _TOKEN)
            values, merged = np.unique(np.array([*map(fold, tokens)], object), return_inverse=True)
            self._categories[name] = values.tolist(), merged.astype(codes.dtype)[codes]
        return self._categories[name]

    def identities(self, name: str) -> Ints:
        """A number for each row that is equal where the column is. Every row needs a value."""
        cells = self.file.cells(name)
        if blank := self.file.column(f"SELECT count(*) FROM {cells} WHERE trim(c) = ''")[0]:
            raise SamplingError(
                f"{blank:,} row(s) of {self.file.path} have no {name!r}: fill them in."
            )
        return self.file.column(f"SELECT hash({_TOKEN}) FROM {cells}")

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

    def _text(self, name: str) -> TextColumn:
        return self._texts.setdefault(name, TextColumn(self.file, name, bool(self.missing)))

    def _readings_that_fit(self, name: str, kind: str) -> dict[str, Floats]:
        if (name, kind) not in self._fitting:
            chosen = self.choices.get(kind)
            fits = self._text(name).read(kind, [chosen] if chosen else READINGS[kind])
            if "ymd" in fits and not chosen and not self._year_may_lead(name):
                del fits["ymd"]
            self._fitting[name, kind] = fits
        return self._fitting[name, kind]

    def _year_may_lead(self, name: str) -> bool:
        """Nearly every 31/01/24 is also a valid yy/mm/dd. But years vary less than days do."""
        dates = [match for text in self._text(name).examples if (match := _SHORT_DATE.match(text))]
        first, last = ({match[at] for match in dates} for at in (1, 2))
        return self.known_readings.get("date") == "ymd" or len(first) < len(last)

    def _reading(self, name: str, kind: str) -> str:
        if not (fits := self._readings_that_fit(name, kind)):
            raise self._misfit(name, kind)
        one, *others = fits.values()
        differs = [(one != other) & ~np.isnan(one) for other in others if other is not one]
        if not np.any(differs):
            return next(iter(fits))
        if (settled := self.proven(kind) or self.known_readings.get(kind)) in fits:
            return str(settled)
        if kind == "number" and self._text(name).first("NOT contains(v, '.')") is None:
            return "."  # Three decimals throughout. The other reading would only change the unit.
        doubtful = self.file.texts(name)[np.any(differs, axis=0).argmax()]
        options = " or ".join(f"{OPTION_OF_KIND[kind]}='{reading}'" for reading in fits)
        raise SamplingError(
            f"{doubtful!r} in the column {name!r} of {self.file.path} can be read in two ways, "
            f"and no other value settles it. Set {options}."
        )

    def _refuse_near_miss(self, name: str) -> None:
        text = self._text(name)
        for kind in OPTION_OF_KIND:
            fits_any = " OR ".join(f"({value}) IS NOT NULL" for value in READINGS[kind].values())
            likely = len(text.examples_with(NEEDS[kind])) > len(text.examples) / 2
            if likely and text.share(fits_any) > 0.5:
                raise self._misfit(name, kind)
        if len(amounts := text.examples_with(_AMOUNT)) > 0.9 * len(text.examples):
            example = amounts[0]
            if len(text.examples) > 50:
                raise self._not_a("number", name, f"holds values such as {example!r}")
            warn_about_data(
                f"The column {name!r} is read as categories, with values such as {example!r}."
            )

    def _misfit(self, name: str, kind: str) -> SamplingError:
        text, values = self._text(name), READINGS[kind]
        chosen = self.choices.get(kind) or max(
            values, key=lambda reading: text.share(f"({values[reading]}) IS NOT NULL")
        )
        odd = text.first(f"NOT regexp_matches(v, '{NEEDS[kind]}') OR ({values[chosen]}) IS NULL")
        return self._not_a(kind, name, f"holds {odd!r}")

    def _not_a(self, kind: str, name: str, finding: str) -> SamplingError:
        return SamplingError(
            f"The column {name!r} of {self.file.path} {finding}, where {_DESCRIPTIONS[kind]} "
            "written like the others is expected. Correct it; or set missing=[TEXT] if it means no "
            "value; or name the column in categorical, id or ignore."
        )

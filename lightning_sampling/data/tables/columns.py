"""Decide what each column of a table holds, and read it as numbers or as categories."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lightning_sampling.data.tables.file import TableFile, cast_all, factorise, tidied
from lightning_sampling.data.tables.formats import pa, pc
from lightning_sampling.data.tables.readings import DAY, WAYS, Spellings, floats
from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.errors import SamplingError, warn_about_data, within_limit
from lightning_sampling.labels.spelling import MISSING, fold

MAX_CATEGORIES = 100_000
OPTION_OF_KIND = {"number": "decimal", "date": "date_order"}
_NO_NUMBER = [*MISSING, "none", "-", "--", ".", "nat", "-nan", "#div/0!", "#num!", "#value!"]
_NO_NUMBER += [sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")]
_NAMES = {"number": "a number", "flag": "true or false", "date": "a date", "time": "a time"}
_STORED_KINDS = {"number": "u?int|.*float|double|decimal", "flag": "bool", "date": "date|timest"}
_DECIMAL_DOT = re.compile(r"(?![+-]?[1-9]\d{0,2}\.\d{3}$).*\.")
_SHORT_DATE = re.compile(r"(\d\d)\W\d\d?\W(\d\d?)\b")
_AMOUNT = re.compile(r"([\W_]{0,3}|[^\W\d_]{3}\.? )\d[\d,]*\.?\d* ?[^\d\s]{0,5}")  # "<5", "12 kg"
_EXAMPLES = 200


@dataclass
class Columns:
    """The typed columns of one file.

    Args:
        choices: the user's `decimal` and `date_order`, by kind of column.
        missing: more texts that mean "no value".
        habits: how the training file writes a "number" and a "date", its "missing numbers" and
            "plausible dates", and the "unit of" or the "last year of" each column.
        is_training: whether this is that file, and so fills in `habits`.
    """

    file: TableFile
    choices: Mapping[str, str | None]
    missing: Collection[str]
    habits: dict[str, Any]
    is_training: bool

    def __post_init__(self) -> None:
        self._own_gaps = [fold(text) for text in self.missing]
        self._shown: dict[str, str] = {}
        self._types: dict[str, str] = {}
        self._fitting: dict[tuple[str, str], dict[str, Floats]] = {}
        self._spellings: dict[str, tuple[Spellings, Ints]] = {}
        self._categories: dict[str, tuple[list[str], Ints]] = {}

    def kind_of(self, name: str) -> str:
        """A key of `WAYS`, or "category". Mostly numbers or dates are never categories."""
        kinds = (kind for kind in WAYS if self._fits(name, kind))
        return self._stored_kind(name) or next(kinds, None) or self._category_or_near_miss(name)

    def survey(self, kinds: Mapping[str, str]) -> None:
        """Look at these columns first, so that one's spelling can settle another's."""
        shown: dict[str, set[str]] = {kind: set() for kind in OPTION_OF_KIND}
        for name in sorted(kinds, key=self.file.position):
            if kinds[name] in shown and not self._stored_kind(name):
                fits = self._fits(name, kinds[name])
                shown[kinds[name]].update(fits if len(fits) == 1 else ())
        self._shown = {kind: ways.pop() for kind, ways in shown.items() if len(ways) == 1}
        if self.is_training:
            self.habits |= self._shown

    def final_habits(self, kinds: Mapping[str, str]) -> dict[str, Any]:
        """Stored numbers go with a dot. Where nothing shows the mark, new rows must be asked."""
        is_typed = any(self._stored_kind(name) == "number" for name in kinds)
        self.habits.setdefault("number", "." if is_typed else None)
        return self.habits

    def numbers(self, name: str, kind: str) -> Floats:
        """Values, NaN where missing. Dates and times are in seconds."""
        values = self._stored(name, kind) if self._stored_kind(name) else self._read(name, kind)
        is_gap = np.isinf(values)
        for number in self.habits.get("missing numbers", ()) if kind == "number" else ():
            is_gap |= values == number
        if kind == "date" and (span := self.habits.get("plausible dates")):
            is_gap |= (values < span[0]) | (values > span[1])
        if kind == "date" and self.is_training and len(known := values[np.isfinite(values)]):
            middle = 1970 + int(np.median(known[:10_000]) / DAY / 365.25)
            self.habits.setdefault(f"last year of {name}", middle + 50)
        return np.where(is_gap, np.nan, values) if is_gap.any() else values

    def any_numbers(self, name: str) -> Floats | None:
        """Under some reading, if there is one, for a look that must not raise."""
        if self._stored_kind(name) == "number":
            return floats(self.file.stored(self.file.position(name)))
        return next(iter(self._fits(name, "number").values()), None)

    def categories(self, name: str) -> tuple[list[str], Ints]:
        if name not in self._categories:
            texts, codes = factorise(self.file.cells(name))
            fix = "If it is an identifier or free text, name it in id or ignore."
            within_limit(f"distinct values in {name!r}", len(texts), fix, MAX_CATEGORIES)
            folded = np.array([*map(fold, tidied(texts).to_pylist())], object)
            values, merged = np.unique(folded, return_inverse=True)
            self._categories[name] = values.tolist(), merged.astype(codes.dtype)[codes]
        return self._categories[name]

    def category_gaps(self, name: str) -> list[str]:
        """Among codes in capitals, NA is one too: Namibia, or North America."""
        texts = self.file.cells(name).unique().to_pylist()
        codes = [re.fullmatch("[A-Z]{2,4}", t.strip()) for t in texts if fold(t) not in MISSING]
        has_codes = sum(map(bool, codes)) > len(codes) / 2
        return [*(gap for gap in MISSING if gap != "na" or not has_codes), *self._own_gaps]

    def _stored_kind(self, name: str) -> str | None:
        """None for text, whose kind has to be found."""
        if name not in self._types:
            self._types[name] = str(self.file.stored(self.file.position(name)).type)
        return _kind_of_type(self._types[name])

    def _stored(self, name: str, kind: str) -> Floats:
        values, stored = self.file.stored(self.file.position(name)), self._stored_kind(name)
        if kind == "number" and pa.types.is_duration(values.type):  # As format 1 read it.
            return floats(values.cast(pa.int64()))
        if (is_time := stored in ("date", "time")) != (kind in ("date", "time")):
            raise self._not_a(kind, name, f"is stored as {_NAMES[str(stored)]}")
        if is_time:
            unit = pa.time64 if pa.types.is_time(values.type) else pa.duration
            values = values.cast((pa.timestamp if stored == "date" else unit)("us"), safe=False)
            return floats(values.cast(pa.int64())) / 1e6
        self._check_unit(name, {} if kind != "number" else {"": "a bare number"})
        return floats(values)

    def _text(self, name: str) -> tuple[Spellings, Ints]:
        """Each row's position among the spellings, and -1 for a gap."""
        if name not in self._spellings:
            texts, codes = factorise(self.file.cells(name))
            texts = tidied(pc.utf8_normalize(texts, "NFKC"))
            is_value = ~np.asarray(pc.is_in(texts, pa.array([*_NO_NUMBER, *self._own_gaps])))
            # Without a stored century, POSIX has 69 to 99 in the 1900s.
            last_year = self.habits.get(f"last year of {name}", None if self.is_training else 2068)
            places = np.where(is_value, is_value.cumsum(dtype=codes.dtype) - 1, -1)
            self._spellings[name] = Spellings(texts.filter(is_value), last_year), places[codes]
        return self._spellings[name]

    def _fits(self, name: str, kind: str) -> dict[str, Floats]:
        """Each row's value, under each way of reading that suits all rows."""
        if (name, kind) not in self._fitting:
            self._fitting[name, kind] = self._plain(name, kind) or self._cleaned(name, kind)
        return self._fitting[name, kind]

    def _plain(self, name: str, kind: str) -> dict[str, Floats]:
        """Most columns are numbers as programs write them, which need only a cast."""
        if kind != "number" or self._usual(kind) == ",":
            return {}
        text = self.file.cells(name)
        if self._own_gaps or (values := self.file.plain_numbers(name)) is None:
            gaps = pa.array(["", "NA", "N/A", "NULL", "null", *self._own_gaps])
            text = pc.if_else(pc.is_in(text, gaps), "nan", text)
            if (values := cast_all(text, pa.float64())) is None:
                return {}
        if self.choices.get(kind) or any(map(_DECIMAL_DOT.match, text[:20].to_pylist())):
            return {".": np.asarray(values)}
        has_dot = pc.any(pc.match_substring(text, ".")).as_py()
        return {} if has_dot else dict.fromkeys(WAYS[kind], np.asarray(values))

    def _cleaned(self, name: str, kind: str) -> dict[str, Floats]:
        spellings, codes = self._text(name)
        if not len(spellings.texts):
            return dict.fromkeys(WAYS[kind], np.full(len(codes), np.nan))
        examples = Spellings(spellings.texts[:_EXAMPLES])
        ways = [way for way in self._ways(name, kind) if _all_fit(examples.read(kind, way))]
        read = {way: spellings.read(kind, way) for way in ways}
        return {way: np.append(v, np.nan)[codes] for way, v in read.items() if _all_fit(v)}

    def _ways(self, name: str, kind: str) -> Collection[str]:
        if chosen := self.choices.get(kind):
            return [chosen]
        if kind != "date" or self._usual(kind) == "ymd":
            return WAYS[kind]
        # Nearly every 31/01/24 is also a valid yy/mm/dd. But years vary less than days do.
        dates = [*filter(None, map(_SHORT_DATE.match, self._text(name)[0].texts[:2000].tolist()))]
        first, last = ({match[at] for match in dates} for at in (1, 2))
        return WAYS[kind] if len(first) < len(last) and self.is_training else ("dmy", "mdy")

    def _usual(self, kind: str) -> str | None:
        return self.choices.get(kind) or self.habits.get(kind)

    def _read(self, name: str, kind: str) -> Floats:
        if not (fits := self._fits(name, kind)):
            raise self._misfit(name, kind)
        usual = self._usual(kind)
        settled = [way for way in (self._shown.get(kind), usual) if way in fits]
        way, rivals = str([*settled, *fits][0]), {} if settled else dict(fits)
        # What other rows of a new file show must not change a row's value.
        must_ask = not self.is_training and self.habits.get(kind, "") is None
        for rival in [usual] if usual else WAYS[kind] if must_ask else ():
            if rival != way:
                spellings, codes = self._text(name)
                rivals[rival] = np.append(spellings.read(kind, rival), np.nan)[codes]
        for rival, values in rivals.items():
            if rival != way and (doubt := (values != fits[way]) & ~np.isnan(values)).any():
                option, cell = OPTION_OF_KIND[kind], self.file.cells(name)[doubt.argmax()].as_py()
                raise SamplingError(
                    f"{cell!r} in the column {name!r} of "
                    f"{self.file.name} can be read in two ways. Set {option}='{way}' or "
                    f"{option}='{rival}'."
                )
        is_cleaned = name in self._spellings
        if kind == "number":
            self._check_unit(name, self._text(name)[0].units if is_cleaned else {"": "a number"})
        if kind == "date" and self.is_training and (last := self._text(name)[0].last_year(way)):
            self.habits.setdefault(f"last year of {name}", last)
            if np.nanmin(fits[way]) < -365 * DAY:
                warn_about_data(f"In {name!r}, two-digit years are read as {last - 99} to {last}.")
        return fits[way]

    def _check_unit(self, name: str, units: Mapping[str, str]) -> None:
        """A bare number may be an amount in any currency, but 0.95 may not be 0.95%."""
        key = f"unit of {name}"
        if self.is_training and units:
            self.habits.setdefault(key, max(units))
        if (trained := self.habits.get(key)) is None:
            return
        signs = {trained, *units}
        if len(signs - {""}) > 1 or ("%" in signs and "" in signs):
            first = units.get(trained) or f"{trained or 'no unit'} in training"
            other = next(units[u] for u in sorted(units, reverse=True) if u != trained)
            raise SamplingError(
                f"The unit of the column {name!r} of {self.file.name} changes: {first}, but "
                f"{other} here. Write all values in one unit."
            )

    def _category_or_near_miss(self, name: str) -> str:
        examples = Spellings(self._text(name)[0].texts[: 10 * _EXAMPLES])
        for kind in ("number", "date", "time"):
            if any(np.isfinite(examples.read(kind, way)).mean() > 0.5 for way in WAYS[kind]):
                raise self._misfit(name, kind)
        amounts = list(filter(_AMOUNT.fullmatch, examples.texts.tolist()))
        if len(amounts) > 0.9 * len(examples.texts):
            if len(examples.texts) > 50:
                raise self._not_a("number", name, f"holds values such as {amounts[0]!r}")
            warn_about_data(
                f"The column {name!r} is read as categories, with values such as {amounts[0]!r}."
            )
        return "category"

    def _misfit(self, name: str, kind: str) -> SamplingError:
        spellings = self._text(name)[0]
        odd = min((np.isnan(spellings.read(kind, w)) for w in self._ways(name, kind)), key=np.sum)
        return self._not_a(kind, name, f"holds {spellings.texts[int(odd.argmax())].as_py()!r}")

    def _not_a(self, kind: str, name: str, finding: str) -> SamplingError:
        return SamplingError(
            f"The column {name!r} of {self.file.name} {finding}, where {_NAMES[kind]} is "
            "expected. Correct it; or set missing=[TEXT] if it means no "
            "value; or name the column in categorical, id or ignore."
        )


@cache
def _kind_of_type(stored: str) -> str | None:
    kinds = _STORED_KINDS | {"time": "time|duration"}
    return next((kind for kind, start in kinds.items() if re.match(start, stored)), None)


def _all_fit(values: Floats) -> bool:
    return not np.isnan(values).any()

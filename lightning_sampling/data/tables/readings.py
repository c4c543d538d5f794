"""The ways in which text can spell numbers, flags, dates and times of day."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from lightning_sampling.data.tables.file import cast_all, factorise
from lightning_sampling.data.tables.formats import pa, pc
from lightning_sampling.engine.arrays import Array, Floats

WAYS = {"number": (".", ","), "flag": ("tf", "yn"), "date": ("dmy", "ymd", "mdy"), "time": ("",)}
"""For each kind of column, its rival readings, as the options name them."""

DAY = 86_400.0
_SIGNS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_CURRENCIES = "usd|eur|gbp|jpy|inr|cny|chf|cad|aud|nzd|sek|nok|dkk|pln|czk|brl|mxn|zar|krw|hkd|sgd"
_UNIT = rf"%|(?:\b[a-z]{{1,2}})?\p{{Sc}}|\b(?:{_CURRENCIES})\b|\b(?:kr|zł|kč)\.?$"
_GROUPED = {".": r"(,\d{2,3})*,\d{3}", ",": r"(\.\d{3})+"}  # Two digits, as in India.
_CLOCK = (
    r"^(?P<day>[^:]*?)(?:(?:^|[ t:,]+)(?P<h>\d\d?):(?P<m>[0-5]\d)(?::(?P<s>[0-6]\d(?:\.\d+)?))?"
    r"\pZ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zh>\d\d):?(?P<zm>\d\d)?)?)?$"
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = (
    r"(?P<m>jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|(nov|dec)(ember)?)"
)
# The letters of the forms below: Day, Month, its Name, a full or any Year, a Weekday if there is
# one, and a separator that is needed (_) or optional (~).
_FIELDS = {
    "D": r"(?P<d>\d\d?)", "M": r"(?P<m>\d\d?)", "N": _MONTH, "_": r"[-/.,\s]+", "~": r"[-/.,\s]*",
    "Y": r"(?P<y>\d{4})", "y": r"(?P<y>\d\d(\d\d)?)",
    "W": r"((mon|tue|wed|thu|fri|sat|sun)\w*,? )?",
    "!": r"(?!\d+\.)",  # No one writes the month first with dots.
}  # fmt: skip
_DAY_FORMS = {
    order: [
        re.compile("".join(map(_FIELDS.__getitem__, form)))
        for form in ("Y_M_D", own, "Y_M", "WD~N~y", "WN_D_y", "N_y")
    ]
    for order, own in {"dmy": "D_M_y", "ymd": "y_M_D", "mdy": "!M_D_y"}.items()
}


class Spellings:
    """A column's distinct texts, trimmed, in lower case, and without its gaps.

    `last_year` ends the hundred years that a two-digit year can mean. By default it suits these.
    """

    def __init__(self, texts: Any, last_year: int | None = None) -> None:
        self.texts, self._last_year = texts, last_year

    def read(self, kind: str, way: str) -> Floats:
        """NaN where a text does not fit. Dates count seconds from 1970 in UTC."""
        if kind == "number":
            return self._numbers(way)
        if kind == "date":
            return self._dates(way)
        if kind == "time":
            days, codes, seconds = self._days_and_times
            return np.where(np.array([not day for day in days], bool)[codes], seconds, np.nan)
        yes, no = ["true", "yes", "1", way[0]], ["false", "no", "0", way[1]]
        return floats(pc.less(pc.index_in(self.texts, pa.array(yes + no)), len(yes)))

    @cached_property
    def units(self) -> dict[str, str]:
        """An example of each currency, of "%", and of "" for a bare number other than 0."""
        found = pc.struct_field(pc.extract_regex(self.texts, f"(?P<unit>{_UNIT})"), 0).fill_null("")
        counts = pc.match_substring_regex(self.texts, "[1-9]")
        found, texts = found.filter(counts), self.texts.filter(counts)
        return {
            _SIGNS.get(unit, unit): texts[found.index(unit).as_py()].as_py()
            for unit in found.unique().to_pylist()
        }

    def last_year(self, order: str) -> int | None:
        return self._last_year or _end_of_century({day[0] for day in self._days(order) if day})

    def _numbers(self, mark: str) -> Floats:
        if mark == "." and (plain := cast_all(self.texts, pa.float64())) is not None:
            return floats(plain)
        whole = rf"(\d+|[1-9]\d{{0,2}}{_GROUPED[mark]})"
        number = rf"^[+-]?({whole}(\{mark}\d*)?|\{mark}\d+)(e[+-]?\d+)?$"
        fits = pc.match_substring_regex(self._bare, number)
        digits = pc.replace_substring(pc.if_else(fits, self._bare, None), ".,".strip(mark), "")
        return floats(pc.replace_substring(digits, mark, "."))

    @cached_property
    def _bare(self) -> Any:
        """Without units, or the spaces and apostrophes that part thousands."""
        text = pc.replace_substring(self.texts, "−", "-")
        text = pc.replace_substring_regex(text, rf"{_UNIT}|[\s\pZ'’]", "")
        return pc.replace_substring_regex(text, r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2")

    def _dates(self, order: str) -> Floats:
        if (plain := cast_all(pc.utf8_upper(self.texts), pa.timestamp("us"))) is not None:
            return floats(plain.cast(pa.int64())) / 1e6
        last = self.last_year(order) or 0
        days = np.array([_day_number(day, last) for day in self._days(order)], float)
        _, codes, seconds = self._days_and_times
        return np.asarray(days[codes] * DAY + seconds)

    def _days(self, order: str) -> list[tuple[int, int, int] | None]:
        return [_year_month_day(text, order) for text in self._days_and_times[0]]

    @cached_property
    def _days_and_times(self) -> tuple[list[str], Array, Floats]:
        """Days repeat, so each is parsed once: their texts, each value's day, and its time."""
        found = pc.extract_regex(self.texts, _CLOCK)
        part = {field.name: pc.struct_field(found, field.name) for field in found.type}
        h, m, s, zh, zm = (
            floats(pc.utf8_lpad(part[name], 1, "0")) for name in ("h", "m", "s", "zh", "zm")
        )
        am, pm, west = (
            floats(pc.equal(part[name], text))
            for name, text in (("half", "am"), ("half", "pm"), ("sign", "-"))
        )
        hours = np.where(am + pm, h % 12 + 12 * pm, h) - (zh + zm / 60) * (1 - 2 * west)
        days, codes = factorise(pa.chunked_array([part["day"].fill_null("?")]))
        return days.to_pylist(), codes, np.where(h <= 24, hours * 3600 + m * 60 + s, np.nan)


def floats(values: Any) -> Floats:
    return np.asarray(values.cast(pa.float64(), safe=False))


def _year_month_day(text: str, order: str) -> tuple[int, int, int] | None:
    if not (found := next(filter(None, (f.fullmatch(text) for f in _DAY_FORMS[order])), None)):
        return None
    month = int(found["m"]) if found["m"].isdigit() else _MONTHS.index(found["m"][:3]) // 4 + 1
    # A year of two digits is negative, until its century is known.
    year = int(found["y"]) - 100 * (len(found["y"]) == 2)
    return year, month, int(found.groupdict().get("d", 1))


def _day_number(day: tuple[int, int, int] | None, last_year: int) -> float:
    if day is not None:
        year = day[0] if day[0] >= 0 else last_year - (last_year - day[0]) % 100
        with suppress(ValueError):
            return (date(year, *day[1:]) - date(1970, 1, 1)).days
    return np.nan


def _end_of_century(years: Collection[int]) -> int | None:
    """The middle of the longest run of years that no date has, so that none is torn from the rest.

    The last date is put no more than ten years ahead.
    """
    now = date.today().year
    if not (short := sorted(now - (now - year) % 100 for year in years if year < 0)):
        return None
    gap, last = max(zip(np.diff(short, append=short[0] + 100).tolist(), short, strict=True))
    return int(now + 10 - (now + 10 - last) % 100 + gap // 2)

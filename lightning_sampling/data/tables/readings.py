"""The ways in which a text column can spell numbers, flags and dates, as DuckDB expressions.

Each turns the trimmed, lower-case text `v` into a DOUBLE, or into NULL if it does not fit.
"""

from lightning_sampling.labels.spelling import MISSING

NO_VALUE = (
    *MISSING,
    "none",
    "-",
    "--",
    ".",
    "nat",
    "-nan",
    "inf",
    "+inf",
    "-inf",
    "infinity",
    "-infinity",
)

# Currency and percent signs, and spaces or apostrophes between digits, say nothing about the value.
_BARE = r"""regexp_replace(regexp_replace(replace(v, '−', '-'), '[\s\pZ''’$€£¥%]', '', 'g'),
    '^\((.*)\)$|^([\d.,]+)-$', '-\1\2')"""


def _grouped(group: str, mark: str) -> str:
    pattern = (
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?(e[+-]?\d+)?"
    )
    digits = f"replace(replace({_BARE}, '{group}', ''), '{mark}', '.')"
    return (
        f"CASE WHEN regexp_full_match({_BARE}, '{pattern}') THEN try_cast({digits} AS DOUBLE) END"
    )


def _number(group: str, mark: str) -> str:
    plain = "NOT contains(v, '_')" + (" AND NOT contains(v, '.')" if mark == "," else "")
    return f"coalesce(CASE WHEN {plain} THEN try_cast(v AS DOUBLE) END, {_grouped(group, mark)})"


def _dates(*days: str) -> str:
    times = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
    # The short year comes first, since %Y would read "24" as the year 24.
    years = [day.replace("%Y", "%y") for day in days if day.endswith("%Y")] + list(days)
    formats = ", ".join(f"'{day}{time}'" for day in years for time in times)
    spaced = r"regexp_replace(v, '([\pL\d])(?:[-/,]|\.\s|\s)+', '\1 ', 'g')"
    return (
        rf"epoch(try_strptime(regexp_replace({spaced}, '^(\w+)\.(\w+)\.', '\1 \2 '), [{formats}]))"
    )


def _iso(text: str) -> str:
    # A cast with a time zone is far slower than one without.
    return rf"""CASE WHEN regexp_full_match({text}, '\d{{4}}-\d\d-\d\d[ T\d:.]*')
        THEN epoch(try_cast({text} AS TIMESTAMP))
        WHEN regexp_matches({text}, '^\d{{4}}-') THEN epoch(try_cast({text} AS TIMESTAMPTZ)) END"""


_NAMED_MONTHS = (
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a %d %b %Y",
    "%A %B %d %Y",
    "%b %Y",
    "%B %Y",
)
_UNMISTAKABLE = (
    rf"coalesce({_iso('upper(v)')}, CASE WHEN regexp_matches(v, '^\d{{4}}\D') "
    rf"THEN {_dates('%Y %m %d', '%Y %m')} "
    rf"WHEN regexp_matches(v, '[a-z]{{3}}') THEN {_dates(*_NAMED_MONTHS)} END)"
)

READINGS: dict[str, dict[str, str]] = {
    "number": {".": _number(",", "."), ",": _number(".", ",")},
    "flag": {
        yes: f"CASE WHEN v IN ('true', 'yes', '1', '{yes}') THEN 1.0 "
        f"WHEN v IN ('false', 'no', '0', '{no}') THEN 0.0 END"
        for yes, no in ("tf", "yn")
    },
    "date": {
        "dmy": f"coalesce({_UNMISTAKABLE}, {_dates('%d %m %Y')})",
        "ymd": f"coalesce({_UNMISTAKABLE}, {_dates('%y %m %d')})",
        # No one writes the month first with dots.
        "mdy": rf"coalesce({_UNMISTAKABLE}, CASE WHEN NOT regexp_matches(v, '^\d+\.') "
        rf"THEN {_dates('%m %d %Y')} END)",
    },
}
"""For each kind of column, its rival readings by the option value that selects them."""

PLAIN = {
    "number": "CASE WHEN NOT contains(c, '_') THEN try_cast(c AS DOUBLE) END",
    "date": _iso("c"),
}
"""How programs write a kind, read from the raw text `c`. Cleaning costs ten times the cast."""

DECIMAL_DOT = (
    r"regexp_matches(c, '\.\d') AND NOT regexp_matches(c, '^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$')"
)
"""True of a plain number whose dot cannot part thousands."""

NEEDS = {"number": r"\d", "flag": r"^(true|false|yes|no|[01tfyn])$", "date": r"\d\d"}
"""A pattern that every value of a kind has. It is far quicker to try than the readings."""

OPTION_OF_KIND = {"number": "decimal", "date": "date_order"}

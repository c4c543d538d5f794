"""Read each kind of table file with one library call, chosen by the file's ending."""

import csv
import glob
import io
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from lightning_sampling.errors import (
    Extra,
    SamplingError,
    listing,
    require,
    warn_about_data,
    within_limit,
)
from lightning_sampling.labels.spelling import fold

pa, pc = Extra("pyarrow", "table"), Extra("pyarrow.compute", "table")

MAX_COLUMNS = 20_000
_TOP_ROWS = 50
_DELIMITERS = "\t;,|"


def read_table(path: str, expected: Collection[str] | None, encoding: str) -> Any:
    """An Arrow table, or a dataset that is still on disk.

    `expected` are column names, which tell the header from a title. None means that there is none.
    """
    ending = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if ending in (".parquet", ".pq", ".parq") or os.path.isdir(path):
        return _read_parquet(path)
    if not os.path.isfile(path):
        raise SamplingError(f"There is no file {path}. Check the path.")
    if ending in (".jsonl", ".ndjson"):
        return require("pyarrow.json", "table").read_json(path)
    if ending in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return _without_blank_rows(_read_sheet(path, expected))
    return _without_blank_rows(_read_text(path, expected, encoding))


def check_width(columns: int) -> None:
    within_limit("columns", columns, "Drop some, or use data=arrays.", MAX_COLUMNS)


def _read_parquet(path: str) -> Any:
    """One file, a folder of parts, or a pattern for them."""
    if not (parts := path if os.path.exists(path) else sorted(glob.glob(path))):
        raise SamplingError(f"There is no file {path}. Check the path.")
    data = require("pyarrow.dataset", "table").dataset(
        parts, format="parquet", partitioning="hive" if os.path.isdir(path) else None
    )
    # Arrow would fill in what a part lacks.
    if len({frozenset(part.physical_schema.names) for part in data.get_fragments()}) > 1:
        raise SamplingError(f"The parts of {path} have different columns: give them the same.")
    return data


def _read_sheet(path: str, expected: Collection[str] | None) -> Any:
    require("python_calamine", "table")
    sheets = require("pandas", "table").read_excel(
        path, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    cells = {name: sheet.map(_spelt).to_numpy() for name, sheet in sheets.items()}
    tops = [(name, enumerate(rows[:_TOP_ROWS].tolist(), 1)) for name, rows in cells.items()]
    sheet, skipped, names = _find_header(path, tops, expected)
    return pa.table([pa.array(column, pa.string()) for column in cells[sheet][skipped:].T], names)


def _spelt(cell: Any) -> str:
    """A fourth decimal shows that the dot of a stored 1.125 parts no thousands."""
    text = str(cell)
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." else text


def _read_text(path: str, expected: Collection[str] | None, encoding: str) -> Any:
    with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
        lines = [line.removeprefix("\ufeff") for line in islice(file, _TOP_ROWS)]
    tops = [(delimiter, _rows(lines, delimiter)) for delimiter in _DELIMITERS]
    delimiter, skipped, names = _find_header(path, tops, expected)
    arrow, uneven = require("pyarrow.csv", "table"), []

    def read(on_uneven: Any = None) -> Any:
        quick = on_uneven is None  # Only one thread can number the lines.
        return arrow.read_csv(
            path,
            arrow.ReadOptions(
                use_threads=quick,
                block_size=1 << 23,
                skip_rows=skipped,
                column_names=names,
                encoding=encoding,
            ),
            arrow.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=quick,
                invalid_row_handler=on_uneven,
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def on_uneven(row: Any) -> str:
        if row.text.replace(delimiter, "").strip():
            uneven.append(f"line {row.number} is {row.text.strip()[:80]!r}")
        return "error" if uneven else "skip"

    if not "".join(lines[skipped:]).strip() and len(lines) < _TOP_ROWS:
        raise SamplingError(f"{path} has a header but no rows.")
    with suppress(pa.ArrowInvalid):
        return read()
    try:
        return read(on_uneven)
    except pa.ArrowInvalid as error:
        if not uneven:
            raise
        raise SamplingError(
            f"A row of {path} does not have the header's {len(names)} fields: {uneven[0]}. Mend "
            "or remove it, and put quotes around values that contain the delimiter."
        ) from error


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its last line."""
    reader = csv.reader(lines, delimiter=delimiter)
    with suppress(csv.Error):  # Under another delimiter, a wide row is one overlong cell.
        yield from ((reader.line_num, row) for row in reader)


def _find_header(
    path: str, tops: Sequence[tuple[str, Iterable[Any]]], expected: Collection[str] | None
) -> tuple[str, int, list[str]]:
    """Among the top rows of each sheet, or under each delimiter, the one with the most expected
    names. Returns that sheet or delimiter, the row's line, and its cells."""
    rows = [(mark, line, row) for mark, top in tops for line, row in top if "".join(row).strip()]
    if not rows:
        raise SamplingError(f"{path} is empty.")
    check_width(max(len(row) for *_, row in rows))
    if expected is None:  # The first delimiter that is in every row.
        lacking = {mark for mark, _, row in rows if len(row) < 2}
        mark, _, row = min(rows, key=lambda found: found[0] in lacking)
        return mark, 0, [str(at + 1) for at in range(len(row))]
    wanted = set(map(fold, expected))

    def fitness(found: tuple[str, int, list[str]]) -> tuple[int, int]:
        # A title can be the label's name, but a header has more than one cell.
        cells = [cell for cell in found[2] if cell.strip()]
        matches = len(wanted.intersection(map(fold, cells)))
        return matches, len(cells) > 1 if matches else len(cells)

    mark, line, names = max(rows, key=fitness)
    if title := [cell for m, at, row in rows if m == mark and at < line for cell in row if cell]:
        warn_about_data(f"Skipped what stands above the header of {path}: {listing(title, 3)}.")
    return mark, line, names


def _without_blank_rows(table: Any) -> Any:
    blank = np.arange(len(table))
    for column in table.itercolumns():
        cells = column if len(blank) == len(table) else column.take(blank)
        blank = blank[pc.equal(pc.utf8_trim_whitespace(cells), "").to_numpy()]
        if not len(blank):
            return table
    return table.take(np.delete(np.arange(len(table)), blank))

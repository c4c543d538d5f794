"""Which columns of a table are features, and which rows are no samples, or not new ones."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from lightning_sampling.data.tables.collection import Tables
from lightning_sampling.data.tables.columns import Columns
from lightning_sampling.data.tables.formats import pa, pc
from lightning_sampling.data.ties import copied_rows
from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.errors import SamplingError, listing, warn_about_data

_FEW_ROWS = 20


def feature_kinds(
    columns: Columns, apart: Collection[str], named: Mapping[str, str | None]
) -> dict[str, str]:
    """All but the columns `apart`, and row numbers. `named` are features, some of a given kind."""
    file = columns.file
    skipped = set(map(file.position, apart))
    forced = {file.position(name): kind for name, kind in named.items()}
    kinds = {}
    for at, name in enumerate(file.names):
        if not name and set(file.stored(at).unique().to_pylist()) - {"", None}:
            warn_about_data(f"Column {at + 1} of {file.name} has no name, and is not used.")
        if name and at not in skipped:
            kinds[name] = forced.get(at) or columns.kind_of(name)
    columns.survey(kinds)
    numbers = [name for name in kinds if kinds[name] == "number"]
    if unused := [n for n in numbers if file.position(n) not in forced and _is_counter(columns, n)]:
        warn_about_data(
            f"{listing(unused, 5)} only numbers the rows, and is no feature. If it is one, name it "
            "in numeric."
        )
    return {name: kind for name, kind in kinds.items() if name not in unused}


def _is_counter(columns: Columns, name: str) -> bool:
    """Whole numbers that count up or down, or that repeat far less often than chance would."""
    if re.fullmatch(r"Unnamed: \d+(\.\d+)*", name):  # A pandas index, saved twice.
        return True
    top = columns.file.cells(name, _FEW_ROWS).to_pylist()
    if len(set(top)) < _FEW_ROWS / 2 or any(re.search(r"\.\d*[1-9]", text) for text in top):
        return False
    values = columns.numbers(name, "number")
    if len(values := values[~np.isnan(values)]) < _FEW_ROWS or (values % 1).any():
        return False
    steps, repeats = np.diff(values), np.count_nonzero(np.diff(np.sort(values)) == 0)
    starts_again_rarely = np.mean(steps == 1) > 0.9 and np.count_nonzero(steps < 0) < 5
    is_in_order = max(np.mean(steps > 0), np.mean(steps < 0)) > 0.99
    repeats_by_chance = len(values) ** 2 / (2 * np.ptp(values) + 2)
    is_dealt_out = repeats < len(values) / 20 and repeats_by_chance > 10 + 10 * repeats
    return bool(starts_again_rarely or is_in_order or is_dealt_out)


def refuse_totals(columns: Columns) -> None:
    """A first or last row that is called a total, or in which a number is the sum of the rest."""
    file = columns.file
    if len(file) < _FEW_ROWS or not file.is_in_memory:  # Programs write Parquet.
        return
    names = [
        n
        for at, n in enumerate(file.names[:30])
        if n and not pa.types.is_nested(file.stored(at).type)
    ]
    for row in (len(file) - 1, 0):
        cells = {name: str(file.stored(file.position(name))[row].as_py() or "") for name in names}
        if any(_is_total(columns, name, row, cell) for name, cell in cells.items()):
            raise SamplingError(
                f"Data row {row + 1:,} of {file.name} holds totals, not a sample: "
                f"{listing(filter(None, cells.values()), 6)}. Remove it; if it is one, move it."
            )


def _is_total(columns: Columns, name: str, row: int, cell: str) -> bool:
    if re.fullmatch(r"\W*(grand )?(totals?|sum)\W*(:.*)?", cell, re.IGNORECASE):
        return bool(pc.sum(pc.equal(columns.file.cells(name), cell)).as_py() == 1)
    values = columns.any_numbers(name) if re.search(r"\d", cell) else None
    if values is None or np.count_nonzero(np.abs(values) > 0) <= 10:
        return False
    is_largest = abs(values[row]) >= np.nanmax(np.abs(values))
    return bool(is_largest and abs(2 * values[row] - np.nansum(values)) < abs(values[row]) / 1000)


def ties_of(tables: Tables, kinds: Mapping[str, str], ids: Sequence[str]) -> dict[str, Ints]:
    """Rows with the same features, and rows with the same id. An id that never repeats in the
    training file may only number each file's rows."""

    def column(name: str, rows: Ints) -> Array:
        if kinds[name] != "category":
            parts = [each.numbers(name, kinds[name]) for each in tables.files]
            numbers: Array = np.concatenate(parts)[rows]
            return numbers
        found = tables.categories(name)  # What occurs once has no feature.
        return np.where(found.counts > 1, np.arange(len(found.counts)), -1)[found.codes[rows]]

    size, first = sum(len(each.file) for each in tables.files), len(tables.files[0].file)
    ties = {"all features": copied_rows(size, [partial(column, name) for name in kinds])}
    for name in ids:
        if (tie := tables.identities(name))[:first].max() + 1 < np.count_nonzero(tie[:first] >= 0):
            ties[f"their {name!r}"] = tie
    return ties

"""Which columns of a table are features, and which rows are no samples, or not new ones."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from lightning_sampling.data.tables.collection import Tables
from lightning_sampling.data.tables.columns import Columns
from lightning_sampling.data.ties import copied_rows
from lightning_sampling.engine.arrays import Array, Floats, Ints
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
    if unused := [n for n in numbers if file.position(n) not in forced and _counts(columns, n)]:
        warn_about_data(
            f"{listing(unused, 5)} only numbers the rows, and is no feature. If it is one, name it "
            "in numeric."
        )
    return {name: kind for name, kind in kinds.items() if name not in unused}


def _counts(columns: Columns, name: str) -> bool:
    """Whole numbers that never repeat, and are in order or too close together for chance."""
    if re.fullmatch(r"Unnamed: \d+(\.\d+)*", name):  # A pandas index, saved twice.
        return True
    top = columns.file.cells(name, _FEW_ROWS).to_pylist()
    if len(set(top)) < _FEW_ROWS or any(re.search(r"\.\d*[1-9]", text) for text in top):
        return False
    values = columns.numbers(name, "number")
    if (values % 1).any() or not np.diff(np.sort(values)).all():
        return False
    return bool(np.ptp(np.sign(np.diff(values))) == 0 or 20 * np.ptp(values) < len(values) ** 2)


def refuse_totals(columns: Columns, kinds: Mapping[str, str]) -> None:
    """A last row that is called a total, or whose numbers are the sums of those above."""
    file = columns.file
    names = [name for name, kind in kinds.items() if kind == "number"][:8]
    is_total = 2 * sum(_ends_in_sum(columns.numbers(name, "number")) for name in names) > len(names)
    words = file.stored(0)[-1000:].to_pylist()
    called = [bool(re.fullmatch(r"\W*(grand )?(totals?|sum)\W*", str(w), re.I)) for w in words]
    if len(file) >= _FEW_ROWS and (is_total or (sum(called) == 1 and any(called[-3:]))):
        row = len(file) - (0 if is_total else called[::-1].index(True))
        cells = (file.cells(name)[row - 1].as_py() for name in filter(None, file.names))
        raise SamplingError(
            f"Data row {row:,} of {file.name} holds totals, not a sample: {listing(cells, 6)}. "
            "Remove it. If it is a sample, move it up."
        )


def _ends_in_sum(values: Floats) -> bool:
    total = np.nansum(values[:-1])
    return bool(np.count_nonzero(values) > 5 and abs(values[-1] - total) < 0.01 * abs(total))


def ties_of(tables: Tables, kinds: Mapping[str, str], ids: Sequence[str]) -> dict[str, Ints]:
    """Rows with the same features, and rows with the same id. An id that never repeats in the
    training file may only number each file's rows."""

    def column(name: str, rows: Ints) -> Array:
        if kinds[name] != "category":
            return np.concatenate([each.numbers(name, kinds[name]) for each in tables.files])[rows]
        found = tables.categories(name)  # What occurs once has no feature.
        return np.where(found.counts > 1, np.arange(len(found.counts)), -1)[found.codes[rows]]

    size, first = sum(len(each.file) for each in tables.files), len(tables.files[0].file)
    ties = {"all features": copied_rows(size, [partial(column, name) for name in kinds])}
    for name in ids:
        if (tie := tables.identities(name))[:first].max() + 1 < np.count_nonzero(tie[:first] >= 0):
            ties[f"their {name!r}"] = tie
    return ties

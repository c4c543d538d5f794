"""Turn a table's columns into a float32 matrix, with statistics from the training rows alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lightning_sampling.data.tables.columns import Columns
from lightning_sampling.data.tables.readings import DAY
from lightning_sampling.engine.arrays import Array, Floats, Ints, chunks, count_codes, starts_of
from lightning_sampling.errors import SamplingError, listing, warn_about_data, within_limit

Encoding = dict[str, Any]
"""How one column becomes features. It holds only primitives, so that a checkpoint can."""

Tiles = Sequence[tuple[slice, Array]]
"""Runs of rows, each with an array of one column's features by those rows."""

MAX_CELLS = 10**10
# An outlier at a thousand standard deviations would swamp every other feature.
_CLIP = 10.0
NEEDLESS_DECIMALS = re.compile(r"^(-?\d+)[.,]00?$")
"""pandas writes 1 as 1.0 once its column has a gap, and a spreadsheet may write 1.00."""
_LEADING_ZEROS = re.compile(r"^0*(\d+)$")


def fit_encodings(
    columns: Columns, kinds: Mapping[str, str], rows: Ints, max_categories: int
) -> list[Encoding]:
    encodings = [
        {"name": name, "kind": kind}
        | (
            _fit_categories(columns, name, rows, max_categories)
            if kind == "category"
            else _fit_numbers(columns.numbers(name, kind)[rows], kind)
        )
        for name, kind in kinds.items()
    ]
    if not count_features(encodings):
        raise SamplingError(f"{columns.file.name} has no column left to use as a feature.")
    return encodings


def encode_features(encodings: Sequence[Encoding], files: Sequence[Columns]) -> Array:
    """One matrix for the rows of all the files. Stored numbers are read a column at a time."""
    shape = sum(len(columns.file) for columns in files), count_features(encodings)
    within_limit(
        "feature values", shape[0] * shape[1], "Ignore some columns, or use fewer rows.", MAX_CELLS
    )
    matrix, row = np.zeros(shape, np.float32), 0
    for columns in files:
        _fill(matrix[row : row + len(columns.file)], encodings, columns)
        row += len(columns.file)
    return matrix


def _fill(matrix: Array, encodings: Sequence[Encoding], columns: Columns) -> None:
    """Writing down a column would touch all of the matrix each time. So each run of rows is
    first laid out column by column, in its own memory, and then transposed."""
    columns.survey({encoding["name"]: encoding["kind"] for encoding in encodings})
    width, starts = matrix.shape[1], starts_of(np.array([*map(_width, encodings)]))
    parts = chunks(len(matrix), max(4096, min(1 << 15, (1 << 20) // width)))
    tiles = [(part, matrix[part].reshape(width, -1)) for part in parts]
    positions = [columns.file.position(encoding["name"]) for encoding in encodings]
    for at in np.argsort(positions).tolist():
        encoding, own = encodings[at], slice(starts[at], starts[at] + _width(encodings[at]))
        write = _write_categories if encoding["kind"] == "category" else _write_numbers
        if _width(encoding):
            write([(part, tile[own]) for part, tile in tiles], encoding, columns)
    for part, tile in tiles:
        matrix[part] = tile.T  # NumPy copies first, as the two overlap.


def count_features(encodings: Sequence[Encoding]) -> int:
    return sum(map(_width, encodings))


def _width(encoding: Encoding) -> int:
    if encoding["kind"] == "category":
        return len(encoding["categories"])
    return len(encoding["means"]) + int(encoding["has_gaps"])


def _views(values: Floats, kind: str) -> Iterator[Floats]:
    """A date also gives its time of year, day of the week and time of day."""
    yield values
    if kind == "date":
        days = values / DAY
        yield from (days % 365.2425, np.floor(days + 3) % 7, days % 1)


def _fit_numbers(values: Floats, kind: str) -> Encoding:
    gaps = np.isnan(values)
    known = values[~gaps] if gaps.any() else values
    moments = [(view.mean(), view.std()) for view in _views(known, kind)] if len(known) else []
    return {
        "means": [float(mean) for mean, _ in moments],
        # A column that is constant in training teaches nothing, and stays 0 whatever comes later.
        "factors": [float(1 / std) if std > 1e-12 * abs(mean) else 0.0 for mean, std in moments],
        "has_gaps": bool(gaps.any() and len(known)),
    }


def _write_numbers(tiles: Tiles, encoding: Encoding, columns: Columns) -> None:
    values = columns.numbers(encoding["name"], encoding["kind"])
    gaps = np.isnan(values)
    _warn_of_new_gaps(int(np.count_nonzero(gaps)), encoding, columns)
    far = np.abs(values[:9999] - encoding["means"][0]) * encoding["factors"][0] > _CLIP
    if far.mean() > 0.05:
        warn_about_data(
            f"{far.mean():.0%} of the {encoding['name']!r} in {columns.file.name} lie far outside "
            "the training rows' range. Check their unit."
        )
    for part, tile in tiles:
        for at, view in enumerate(_views(values[part], encoding["kind"])):
            scaled = (view - encoding["means"][at]) * encoding["factors"][at]
            scaled[gaps[part]] = 0
            scaled.clip(-_CLIP, _CLIP, out=tile[at])
        if encoding["has_gaps"]:
            tile[-1] = gaps[part]


def _warn_of_new_gaps(gaps: int, encoding: Encoding, columns: Columns) -> None:
    if gaps == len(columns.file) or (gaps and not encoding["has_gaps"]):
        warn_about_data(
            f"{gaps:,} of {len(columns.file):,} rows of {columns.file.name} have no "
            f"{encoding['name']!r}, unlike the training rows. They get the mean."
        )


def _fit_categories(columns: Columns, name: str, rows: Ints, most: int) -> Encoding:
    (spelt, codes), gaps = columns.categories(name), columns.category_gaps(name)
    merged = np.array(["" if value in gaps else value for value in spelt], object)
    values, table = np.unique(merged, return_inverse=True)
    counts = count_codes(table[codes[rows]], len(values))
    kept = [code for code in np.argsort(-counts, kind="stable")[:most] if counts[code] > 1]
    if not kept:
        warn_about_data(
            f"No value of the column {name!r} repeats, so it is not used. Name it in id or ignore."
        )
    elif (seen := np.count_nonzero(counts)) > most:
        warn_about_data(
            f"The column {name!r} has {seen:,} categories; only the {len(kept)} commonest that "
            "repeat get a feature. Raise max_categories, or name an identifier in id or ignore."
        )
    others = float(1 - counts[kept].sum() / len(rows))
    return {"categories": sorted(values[kept]), "others": others, "gaps": gaps}


def _write_categories(tiles: Tiles, encoding: Encoding, columns: Columns) -> None:
    values, codes = columns.categories(encoding["name"])
    gaps = encoding.get("gaps", ())
    table = _positions(["" if value in gaps else value for value in values], encoding["categories"])
    _warn_of_unknown(values, count_codes(codes, len(values)) * (table < 0), encoding, columns)
    for part, tile in tiles:
        feature = table[codes[part]]
        known = np.flatnonzero(feature >= 0)  # Any other category is all zeros.
        tile[feature[known], known] = 1


def _warn_of_unknown(values: list[str], counts: Ints, encoding: Encoding, columns: Columns) -> None:
    """`counts` has the rows of each value that has no feature."""
    rows = len(columns.file)
    if counts.sum() / rows > 2 * encoding["others"] + 0.01:
        commonest = (values[code] for code in np.argsort(-counts)[: np.count_nonzero(counts)])
        warn_about_data(
            f"In {counts.sum():,} of {rows:,} rows of {columns.file.name}, the "
            f"{encoding['name']!r} is not one that the model knows: {listing(commonest, 3)}."
        )


def _positions(values: Sequence[str], categories: Sequence[str]) -> Ints:
    """-1 where unknown. "7.0" and "007" find "7", unless such zeros tell categories apart."""
    found = np.full(len(values), -1)
    for zeros in (None, NEEDLESS_DECIMALS, _LEADING_ZEROS):
        if zeros is not None:
            values, categories = ([zeros.sub(r"\1", t) for t in ts] for ts in (values, categories))
        if len(position := {text: at for at, text in enumerate(categories)}) == len(categories):
            found = np.where(found < 0, [position.get(value, -1) for value in values], found)
    return found

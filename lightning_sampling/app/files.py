"""CSV files in which users' text stays text."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_sampling.engine.arrays import Array, chunks

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula; an apostrophe stops that."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    _write(path, header, (map(as_text, row) for row in rows))


def write_predictions(
    path: Path,
    identifiers: Mapping[str, Sequence[Any]],
    classes: Mapping[str, Array],
    probabilities: Array,
    class_names: Sequence[str],
) -> None:
    """One row a sample: identifiers, each column of `classes` by name, and probabilities."""
    names = [as_text(name) for name in class_names]

    def rows() -> Iterator[Iterable[Any]]:
        for part in chunks(len(probabilities), 4096):
            rows = range(part.start, part.stop)
            yield from zip(
                *([as_text(column[row]) for row in rows] for column in identifiers.values()),
                *([names[code] for code in column[part].tolist()] for column in classes.values()),
                *(
                    [f"{value:.6g}" for value in column]
                    for column in probabilities[part].T.tolist()
                ),
                strict=True,
            )

    own = [*classes, *(f"probability_{name}" for name in class_names)]
    _write(
        path, [*(f"input_{name}" if name in own else name for name in identifiers), *own], rows()
    )


def _write(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows(rows)

"""Write files whole or not at all, and so that users' text stays text."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from lightning_sampling.engine.arrays import Array, chunks
from lightning_sampling.errors import SamplingError, require

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write beside the file and rename, so that a kill or a full disk leaves the old one."""
    is_stream = path.exists() and not path.is_file()  # Such as /dev/stdout.
    partial = path if is_stream else Path(f"{path.resolve()}.partial")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            if not is_stream:
                file.flush()
                os.fsync(file.fileno())
        if not is_stream:
            partial.replace(path.resolve())
    except OSError as error:
        raise SamplingError(
            f"Cannot write {path}: {error.strerror or error}. Make room or choose another place, "
            "and run the same command again."
        ) from error
    finally:
        if not is_stream and partial.is_file():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula; an apostrophe stops that."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    _write(path, header, [(map(as_text, row) for row in rows)])


def write_predictions(
    path: Path,
    identifiers: Mapping[str, Sequence[Any]],
    classes: Mapping[str, Array],
    probabilities: Array,
    class_names: Sequence[str],
) -> None:
    """One row a sample: identifiers, each column of `classes` by name, and probabilities."""
    own = [*classes, *(f"probability_{name}" for name in class_names)]
    header = [*(f"input_{name}" if name in own else name for name in identifiers), *own]
    names = np.array(class_names, object)

    def texts(part: slice) -> list[list[Any]]:
        rows = range(part.start, part.stop)
        return [
            *([column[row] for row in rows] for column in identifiers.values()),
            *(named(column[part], names) for column in classes.values()),
        ]

    def rows(part: slice) -> Iterable[Iterable[Any]]:
        chances = (
            [f"{value:.6g}" for value in column] for column in probabilities[part].T.tolist()
        )
        return zip(*(map(as_text, column) for column in texts(part)), *chances, strict=True)

    if path.suffix.lower() in (".parquet", ".pq"):
        columns = [*texts(slice(0, len(probabilities))), *probabilities.T]
        table = require("pyarrow", "table").table(columns, header)
        with replacing(path) as file:
            require("pyarrow.parquet", "table").write_table(table, file)
    else:
        _write(path, header, map(rows, chunks(len(probabilities), 4096)))


def named(classes: Array, names: Array) -> list[str]:
    """Several labels of a sample are joined by a bar."""
    if classes.ndim == 1:
        return list(names[classes])
    return ["|".join(names[row > 0]) for row in classes]


def _write(path: Path, header: Sequence[str], parts: Iterable[Iterable[Iterable[Any]]]) -> None:
    with replacing(path) as file:
        for rows in chain([[map(as_text, header)]], parts):
            csv.writer(text := io.StringIO()).writerows(rows)
            file.write(text.getvalue().encode(errors="surrogateescape"))

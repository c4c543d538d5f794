"""A CSV, TSV or Parquet file, opened with DuckDB and read a column at a time.

No text from the file is ever part of a query: columns go by position, and values are parameters.
"""

import glob
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.errors import SamplingError, listing, require, warn_about_data, within_limit
from lightning_sampling.labels.spelling import fold

MAX_ROWS = 500_000_000
MAX_COLUMNS = 20_000
_TITLE_ROWS = 50
_WIDE, _PAGES = 200, 16
_PARALLEL_ROWS = 200_000
# The delimiter, line ends and rows to skip are DuckDB's to find. Left to guess the rest, it takes
# "#" for a comment and an apostrophe for a quote, and loses rows.
_READ_CSV = """read_csv($path, all_varchar=true, header=false, comment='', quote='"', escape='"',
    encoding=$encoding, hive_partitioning=false{})"""
DISTINCT_TEXTS = "(SELECT unnest(enum_range(NULL::distinct_values)) AS c)"
"""A relation of the values that the latest `factorise` found."""


class TableFile:
    """`expected` are column names, by which the header is told from a title above it."""

    def __init__(
        self, path: str | Path, expected: Collection[str], encoding: str = "utf-8"
    ) -> None:
        self.path = Path(path).expanduser()
        if not self.path.is_file():
            raise SamplingError(f"There is no file {self.path}. Check the path.")
        self._pattern = glob.escape(str(self.path))  # DuckDB reads a path as a pattern.
        self._size = 0
        self._page = range(0)
        duckdb = require("duckdb", "table")
        self._error = duckdb.Error
        self._database = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": ""}
        )
        self.query("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        # This optimiser turns a test for membership into a join, which shuffles the rows.
        self.query("SET disabled_optimizers = 'in_clause'")
        if self.path.suffix.lower() in (".parquet", ".pq", ".parq"):
            self.names, self.types = self._open_parquet()
        else:
            self.names = self._open_text({"path": self._pattern, "encoding": encoding}, expected)
            self.types = ["VARCHAR"] * len(self.names)
        self._size = self.query("SELECT count(*) FROM data")[0][0]
        within_limit("rows", self._size, "Use a sample of the table.", MAX_ROWS)
        within_limit("columns", len(self.names), "Drop some.", MAX_COLUMNS)
        if not self._size:
            raise SamplingError(f"{self.path} has a header but no rows.")
        self._positions: dict[str, int] = {}
        for position, name in enumerate(self.names):
            if name and self._positions.setdefault(fold(name), position) != position:
                raise SamplingError(f"{self.path} has two columns called {name!r}: rename one.")

    def __len__(self) -> int:
        return self._size

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._positions

    def position(self, name: str) -> int:
        if name not in self:
            raise SamplingError(
                f"{self.path} has no column {name!r}. "
                f"Its columns are {listing(filter(None, self.names), 50)}."
            )
        return self._positions[fold(name)]

    def query(self, sql: str, parameters: Any = None) -> list[Any]:
        with self._explaining_errors():
            return list(self._database.execute(sql, parameters).fetchall())

    def column(self, sql: str) -> Array:
        # sql() plans a query twice, but unlike execute(), it fetches on every core.
        run = self._database.sql if self._size > _PARALLEL_ROWS else self._database.execute
        with self._explaining_errors():
            values: Array = next(iter(run(sql).fetchnumpy().values()))
        return values

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except self._error as error:
            cause = str(error).partition("\nPossible")[0].strip()[:400]
            if "sniffing" in cause:
                cause = "Its rows do not line up: check for unclosed quotes and mixed line ends."
            elif "unicode" in cause.lower() or "encod" in cause.lower():
                cause = (
                    "Its encoding is another: save it as UTF-8, or set encoding=latin-1 or utf-16."
                )
            raise SamplingError(f"Cannot read {self.path}. {cause}") from error

    def stored(self, position: int) -> str:
        """A relation with the one column `c`, as it is stored. Use it before asking for another."""
        return f"(SELECT c{position} AS c FROM {self._holder(position)})"

    def cells(self, name: str, most: int | None = None) -> str:
        """As `stored`, for a column as it was written, or for its first rows."""
        limit = "" if most is None else f" LIMIT {most}"
        stored = self.stored(self.position(name))
        return f"(SELECT coalesce(c::VARCHAR, '') AS c FROM {stored}{limit})"

    def texts(self, name: str) -> Array:
        return self.column(f"FROM {self.cells(name)}")

    def count_distinct(self, name: str) -> int:
        """Roughly: it serves to refuse a column before anything costly is done with it."""
        return int(self.column(f"SELECT approx_count_distinct(c) FROM {self.cells(name)}")[0])

    def factorise(self, name: str, shown_as: str = "c") -> tuple[list[str], Ints]:
        """A column's sorted distinct texts `c`, and each row's position among them."""
        self.query(
            "DROP TYPE IF EXISTS distinct_values; CREATE TYPE distinct_values AS ENUM "
            f"(SELECT DISTINCT c FROM {self.cells(name)} ORDER BY 1)"
        )
        codes = self.column(f"SELECT enum_code(c::distinct_values) FROM {self.cells(name)}")
        return self.column(f"SELECT {shown_as} FROM {DISTINCT_TEXTS}").tolist(), codes

    def _holder(self, position: int) -> str:
        """Planning a query takes time for every column of its table, so a wide one is read through
        a copy of a few columns at a time. Ask for columns in order."""
        if (width := len(self.names)) <= _WIDE:
            return "data"
        if position not in self._page:
            self._page = range(position, min(position + min(width // _PAGES, _WIDE), width))
            columns = ", ".join(f"c{at}" for at in self._page)
            self.query(f"CREATE OR REPLACE TABLE page AS SELECT {columns} FROM data")
        return "page"

    def _open_parquet(self) -> tuple[list[str], list[str]]:
        source = "read_parquet($path, hive_partitioning=false)"
        described = self.query(f"DESCRIBE FROM {source}", {"path": self._pattern})
        self.query("SET VARIABLE path = $path", {"path": self._pattern})
        source = source.replace("$path", "getvariable('path')")
        self.query(f"CREATE VIEW data AS FROM {source} AS file({_aliases(described)})")
        # pandas stores a shuffled frame's row numbers under this name.
        names = [
            "" if name.startswith("__index_level_") else name.strip() for name, *_ in described
        ]
        return names, [kind for _, kind, *_ in described]

    def _open_text(self, arguments: dict[str, str], expected: Collection[str]) -> list[str]:
        self.query(f"CREATE TABLE lines AS FROM {_READ_CSV.format('')}", arguments)
        top, header, found = self._find_header(expected)
        if not found:
            self._check_uneven_rows(arguments)
            top, header, _ = self._find_header(expected)
        if title := [cell for row in top[:header] for cell in row if cell and cell.strip()]:
            warn_about_data(
                f"Skipped what stands above the header of {self.path.name}: {listing(title, 3)}."
            )
        cells = _aliases(top[header])
        self.query(f"CREATE VIEW data AS FROM lines AS file({cells})")
        names = [column for column, *_ in self.query("DESCRIBE lines")]
        blank = " AND ".join(f"coalesce(trim({column}), '') = ''" for column in names)
        self.query(f"DELETE FROM lines WHERE rowid <= {header} OR CASE WHEN {blank} THEN true END")
        self._warn_of_line_breaks()
        return [(name or "").strip() for name in top[header]]

    def _find_header(self, expected: Collection[str]) -> tuple[list[Any], int, bool]:
        """The first row with the most expected names, or else the first full row."""
        top = self.query(f"FROM lines LIMIT {_TITLE_ROWS}")
        if not top:
            raise SamplingError(f"{self.path} is empty.")
        wanted = set(map(fold, expected))
        filled = [set(map(fold, filter(None, row))) for row in top]
        # A title can be the label's name, but a header has more than one cell.
        scores = [(len(wanted & cells), len(cells) > 1) for cells in filled]
        if found := max(scores)[0] > 0:
            return top, scores.index(max(scores)), found
        return top, filled.index(max(filled, key=len)), found

    def _warn_of_line_breaks(self) -> None:
        """They are valid CSV, but also what a stray quote makes of the rows up to the next one."""
        broken = self.column("SELECT contains(concat(*COLUMNS(*)), chr(10)) FROM data")
        if (rows := np.flatnonzero(broken)).size:
            warn_about_data(
                f"{len(rows):,} row(s) of {self.path.name} span several lines, first data row "
                f"{rows[0] + 1}. If that is not meant, a stray quote has swallowed rows: remove it."
            )

    def _check_uneven_rows(self, arguments: dict[str, str]) -> None:
        """Uneven rows make DuckDB miss the delimiter or the header. Ask it which they are."""
        tolerant = _READ_CSV.format(", store_rejects=true")
        self.query(f"CREATE TABLE evened AS FROM {tolerant}", arguments)
        lines = self.query("SELECT DISTINCT line, csv_line FROM reject_errors ORDER BY 1")
        odd = [(line, text) for line, text in lines if text.strip()]
        if not odd:  # Lines of spaces, at most.
            self.query("DROP TABLE lines; ALTER TABLE evened RENAME TO lines")
        elif len(odd) < self.query("SELECT count(*) FROM evened")[0][0]:
            raise SamplingError(
                f"{len(odd):,} line(s) of {self.path} have another number of fields than the "
                f"header; line {odd[0][0]} is {odd[0][1].strip()[:80]!r}. Remove or mend them, and "
                "put quotes around values that contain the delimiter."
            )


def _aliases(columns: Sequence[Any]) -> str:
    return ", ".join(f"c{position}" for position in range(len(columns)))


def first_seen_order(codes: Ints) -> Ints:
    """Renumber codes by first appearance, so that a split does not depend on how ids sort."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]

"""A table from a file or from memory, read a column at a time."""

import os
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from lightning_sampling.data.tables.formats import check_width, pa, pc, read_table
from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError, listing, warn_about_data, within_limit
from lightning_sampling.labels.spelling import fold

MAX_ROWS = 500_000_000
_PAGE_CELLS = 1 << 23


class TableFile:
    """`source` is a path, or a pandas, Polars or Arrow table. See `read_table` for the rest."""

    def __init__(self, source: Any, expected: Collection[str] | None, encoding: str) -> None:
        is_path = isinstance(source, str | os.PathLike)
        self.name = os.path.expanduser(source) if is_path else "the table"
        self._encoding, self._page = encoding, dict[int, Any]()
        with self._explaining_errors():
            self._data = read_table(self.name, expected, encoding) if is_path else pa.table(source)
            self.is_in_memory = isinstance(self._data, pa.Table)
            self._size: int = len(self._data) if self.is_in_memory else self._data.count_rows()
        self.kept: Ints | None = None
        """The rows in use, if some are left out."""
        self._stored_names: list[str] = self._data.schema.names
        check_width(len(self._stored_names))
        within_limit("rows", self._size, "Use a sample of the table.", MAX_ROWS)
        if not self._size:
            raise SamplingError(f"{self.name} has a header but no rows.")
        self.rename(self._stored_names)
        if is_path and self.is_in_memory:
            self._warn_of_line_breaks()

    def rename(self, names: list[str]) -> None:
        # pandas stores a shuffled frame's row numbers under this name.
        self.names = ["" if name.startswith("__index_level_") else name.strip() for name in names]
        self._positions: dict[str, int] = {}
        for position, name in enumerate(self.names):
            if name and self._positions.setdefault(fold(name), position) != position:
                raise SamplingError(f"{self.name} has two columns called {name!r}: rename one.")

    def __len__(self) -> int:
        return self._size if self.kept is None else len(self.kept)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._positions

    def position(self, name: str) -> int:
        if (position := self._positions.get(fold(name))) is not None:
            return position
        names = list(filter(None, self.names))
        cause = f"Its columns are {listing(names, 50)}."
        if any(re.fullmatch(r"-?[\d.,]+", cell) for cell in names) and names[:2] != ["1", "2"]:
            cause = (
                f"Its header seems to be missing, since it begins {listing(names, 8)}. Add one, "
                "or set header=false and call the columns 1, 2, 3 and so on."
            )
        raise SamplingError(f"{self.name} has no column {name!r}. {cause}")

    def stored(self, position: int) -> Any:
        """A column, in its stored type. Ask for columns in order."""
        if not self.is_in_memory and position not in self._page:
            # A read has a cost for each column of the file, and all of them may not fit in memory.
            names = self._stored_names[position : position + _PAGE_CELLS // self._size + 1]
            with self._explaining_errors():
                self._page = dict(enumerate(self._data.to_table(names).columns, position))
        column = self._data.column(position) if self.is_in_memory else self._page[position]
        if pa.types.is_dictionary(column.type):  # Of any type, such as the intervals of pd.cut.
            column = pa.chunked_array(
                pa.array(map(str, part.dictionary.tolist()), pa.string()).take(part.indices)
                for part in column.chunks
            )
        elif pa.types.is_string_view(column.type):  # Arrow can take no rows from these.
            column = column.cast(pa.string())
        return column if self.kept is None else column.take(self.kept)

    def cells(self, name: str, most: int | None = None) -> Any:
        """A column or its first rows as text, in which no value is the empty text."""
        column = self.stored(self.position(name))[:most]
        if column.type == pa.string() and not column.null_count:
            return column
        if pa.types.is_nested(column.type):
            raise SamplingError(
                f"The column {name!r} is a {column.type}: make it text, or name it in ignore."
            )
        if pa.types.is_floating(column.type):  # An id with a gap, which must not become 7e+10.
            column = cast_all(column, pa.int64()) or column
        with self._explaining_errors():
            text = column.cast(pa.string()).fill_null("")
        is_time = pa.types.is_temporal(column.type)
        return pc.replace_substring_regex(text, r"\.0+$", "") if is_time else text

    def plain_numbers(self, name: str) -> Any:
        """A column of text as floats, if all of it is numbers as programs write them."""
        if not self.is_in_memory or self.kept is not None:
            return cast_all(self.cells(name), pa.float64())
        return self._casts[self.position(name)]

    @cached_property
    def _casts(self) -> list[Any]:
        """This is most of the work on a file of numbers, so all cores share it."""

        def cast(column: Any) -> Any:
            is_text = column.type == pa.string() and not column.null_count
            values = cast_all(column, pa.float64()) if is_text else None
            return None if values is None else np.asarray(values)

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return list(pool.map(cast, self._data.columns))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except SamplingError:
            raise
        except Exception as error:  # Each library has its own kinds.
            cause = f"{str(error)[:300]}. Check its format, and that each column has one type."
            if isinstance(error, UnicodeError | LookupError) or "invalid UTF8" in cause:
                cause = (
                    f"Its encoding is not {self._encoding}. Set encoding=cp1252 for a CSV from "
                    "Western Windows, encoding=utf-16 for Excel's Unicode text, or another codec."
                )
            raise SamplingError(f"Cannot read {self.name}. {cause}") from error

    def _warn_of_line_breaks(self) -> None:
        """They are valid CSV, but also what a stray quote makes of the rows up to the next one."""
        for name, column in zip(self.names, self._data.itercolumns(), strict=True):
            texts = (chunk.buffers()[2] for chunk in column.chunks if chunk.type == pa.string())
            if any(text and b"\n" in bytes(text) for text in texts):
                row = pc.index(pc.match_substring(column, "\n"), True).as_py()
                warn_about_data(
                    f"The {name!r} of data row {row + 1} of {self.name} spans several lines. If "
                    "that is not meant, a stray quote has swallowed rows: remove it."
                )


def factorise(text: Any) -> tuple[Any, Ints]:
    """The distinct values in order of first appearance, and each row's position among them."""
    parts = text.dictionary_encode().chunks
    return parts[-1].dictionary, np.concatenate([part.indices.to_numpy() for part in parts])


def tidied(text: Any) -> Any:
    return pc.utf8_lower(pc.utf8_trim_whitespace(text))


def cast_all(text: Any, kind: Any) -> Any:
    """None unless every value can be cast. A cast that fails is slow."""
    with suppress(pa.ArrowInvalid):
        text[:20].cast(kind)
        return text.cast(kind)
    return None

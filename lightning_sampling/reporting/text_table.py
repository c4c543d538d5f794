"""Plain-text tables for the terminal."""

from collections.abc import Sequence

_WIDEST = 40


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> str:
    """Align the first column left and the others right. `total` counts rows before thinning."""
    cells = [[_printable(cell) for cell in row] for row in (header, *rows)]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in cells]
    if total > len(rows):
        lines.append(f"({len(rows)} of {total:,} rows, evenly spaced from commonest to rarest)")
    return "\n".join(lines)


def _printable(text: str) -> str:
    """A class name may hold line breaks or escape codes, which must not act on the terminal."""
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."

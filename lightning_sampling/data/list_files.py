"""List files, with one entry a line."""

from pathlib import Path

from lightning_sampling.errors import SamplingError


def read_lines(path: str | Path) -> list[str]:
    """The lines of a UTF-8 file, stripped, without blank ones and `#` comments."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SamplingError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except OSError as error:
        raise SamplingError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    lines = map(str.strip, text.split("\n"))
    return [line for line in lines if line and not line.startswith("# ")]

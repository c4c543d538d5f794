"""Turn labels as people type them into classes."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from lightning_sampling.engine.arrays import Array, Ints, count_codes
from lightning_sampling.errors import SamplingError, listing, warn_about_data, within_limit
from lightning_sampling.labels.encoding import Labels

MAX_CLASSES = 10_000
MISSING = ("", "na", "n/a", "nan", "null", "#n/a", "?")

_WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0{0,2}|\.0+)?")
_FRACTION = re.compile(r"[+-]?[\d.,]*\d(?:e[+-]?\d+)?", re.IGNORECASE)


def fold(name: object) -> str:
    """Names match whatever their spaces, letter case and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def class_key(text: str) -> str:
    """The same for all spellings of one class."""
    return str(int(whole[1])) if (whole := _WHOLE.fullmatch(text.strip())) else fold(text)


def check_class_count(classes: int, rows: int, what: str) -> None:
    fix = "It looks like a quantity or an identifier: choose another label, or bin it."
    within_limit(f"classes in {what}", classes, fix, MAX_CLASSES)
    if classes > 100 and classes > rows / 2:
        raise SamplingError(f"{what} has {classes:,} distinct values in {rows:,} rows. {fix}")


def refuse_unlabelled(is_blank: Array, what: str, fix: str) -> None:
    if (rows := np.flatnonzero(is_blank) + 1).size:
        raise SamplingError(
            f"{len(rows):,} row(s) have no label in {what}: "
            f"data rows {listing(rows[:6].tolist(), 5)}. "
            f"{fix} If a label such as 'NA' is real, set exact_labels=true."
        )


def name_classes(spellings: Sequence[str], codes: Ints, what: str, exact: bool = False) -> Labels:
    """Number the classes of rows whose labels are `spellings[codes]`.

    Unless `exact`, spaces, letter case and a trailing ".0" do not make another class.
    """
    check_class_count(len(spellings), len(codes), what)
    counts = count_codes(codes, len(spellings))
    texts = list(spellings) if exact else [" ".join(text.split()) for text in spellings]
    blank = np.array(
        [not text.strip() or (not exact and text.lower() in MISSING) for text in texts]
    )
    refuse_unlabelled(blank[codes], what, "Fill them in or remove them.")
    keys: Sequence[int] | Sequence[str] = texts if exact else _keys(texts, what)
    if exact and all(re.fullmatch(r"0|[1-9]\d*", text) for text in texts):
        keys = list(map(int, texts))
    names: dict[int | str, str] = {}
    for at in np.lexsort((np.array(spellings), -counts)):  # The commonest spelling names the class.
        names.setdefault(keys[at], str(keys[at]) if isinstance(keys[at], int) else texts[at])
    if merged := {
        t for t, key in zip(texts, keys, strict=True) if isinstance(key, str) and t != names[key]
    }:
        warn_about_data(
            f"In {what}, {listing(sorted(merged), 5)} differ from other labels only in letter "
            "case, and were merged with them. Set exact_labels=true to keep them apart."
        )
    position = {key: index for index, key in enumerate(sorted(names))}
    table = np.array([position[key] for key in keys], np.uint16)
    return Labels(table[codes], list(range(len(position))), [names[key] for key in position])


def _keys(texts: Sequence[str], what: str) -> Sequence[int] | Sequence[str]:
    wholes = [_WHOLE.fullmatch(text) for text in texts]
    if all(wholes):
        return [int(whole[1]) for whole in wholes if whole]
    if all(map(_FRACTION.fullmatch, texts)):
        example = next(text for text, whole in zip(texts, wholes, strict=True) if not whole)
        raise SamplingError(
            f"{what} is continuous (it holds {example}), but a label must be a class. Bin it "
            "first; if these are class codes, set exact_labels=true."
        )
    return list(map(fold, texts))

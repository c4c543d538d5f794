"""Which columns of a table hold its labels, and how to read them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_sampling.engine.arrays import Array
from lightning_sampling.errors import SamplingError, one_of
from lightning_sampling.labels.encoding import Labels, encode
from lightning_sampling.labels.multilabel import MultiLabels, distinct_pairs
from lightning_sampling.labels.spelling import (
    MISSING,
    class_key,
    fold,
    name_classes,
    refuse_unlabelled,
)

_ANSWERS = {r"1([.,]0+)?|true|yes|[tyx]": True, r"0([.,]0+)?|false|no|[fn]": False}


@dataclass(frozen=True)
class LabelColumns:
    """One column of classes; one of labels joined by `separator`; or a yes-or-no column for each.

    The methods take those columns, with a class for each text. An empty `separator` says that
    labels are not joined, however they look.
    """

    names: Sequence[str]
    separator: str | None = None
    exact: bool = False
    unlabelled: str = "refuse"

    def __post_init__(self) -> None:
        one_of("unlabelled", self.unlabelled, ("refuse", "skip"))
        if self.separator and len(self.names) > 1:
            raise SamplingError("Give several label columns or a label_separator, not both.")

    def unlabelled_rows(self, columns: Sequence[Labels]) -> Array:
        """An empty cell means "no" among joined labels, and in a column of ticks."""
        rows = np.zeros(len(columns[0]), bool)
        for column in columns:
            blanks = {"", *(() if self.exact else MISSING)}
            if self.separator or (len(columns) > 1 and _is_ticked(column)):
                blanks.remove("")
            rows |= np.array([fold(text) in blanks for text in column.classes])[column.codes]
        return rows

    def read(self, columns: Sequence[Labels]) -> Labels | MultiLabels:
        what = f"the column {', '.join(map(repr, self.names))}"
        if self.separator is None and len(columns) == 1:
            _refuse_joined(columns[0].classes, what)
        fix = "Fill them in, or set unlabelled=skip to leave them out."
        refuse_unlabelled(self.unlabelled_rows(columns), what, fix)
        if len(columns) > 1:
            rows, tags = np.stack([*map(_answers, self.names, columns)], 1).nonzero()
            if absent := [name for at, name in enumerate(self.names) if at not in tags]:
                raise SamplingError(f"No row has the label {absent[0]!r}: leave it out.")
            return distinct_pairs(len(columns[0]), rows, encode(tags).named(self.names))
        if self.separator:
            return self._taken_apart(columns[0], what)
        return name_classes(columns[0].classes, columns[0].codes, what, self.exact)

    def look_up(self, columns: Sequence[Labels], names: Sequence[str]) -> tuple[Array, Array]:
        """New rows' labels among a model's `names`, and which rows have no others."""
        key = str if self.exact else class_key
        position = {key(name): at for at, name in enumerate(names)}
        if len(columns) > 1:
            said = np.stack([np.array(_said(c), float)[c.codes] for c in columns], 1)
            return said == 1, ~np.isnan(said).any(1)
        texts, codes = columns[0].classes, columns[0].codes
        if not self.separator:
            found = np.array([position.get(key(text), -1) for text in texts])[codes]
            return found, found >= 0
        has = np.zeros((len(texts), len(names) + 1), bool)  # The last is for unknown labels.
        for row, text in zip(has, texts, strict=True):
            row[[position.get(key(part), -1) for part in self._parts(text)]] = True
        return has[codes, :-1], ~has[codes, -1]

    def _parts(self, text: str) -> list[str]:
        return [part for part in text.split(self.separator) if part.strip()]

    def _taken_apart(self, column: Labels, what: str) -> MultiLabels:
        parts = [*map(self._parts, column.classes)]
        owners = np.repeat(np.arange(len(parts)), [*map(len, parts)])
        tags = encode([part for listed in parts for part in listed])
        if len(tags.classes) < 2:
            raise SamplingError(f"{what} holds fewer than two labels: unset label_separator.")
        pairs = MultiLabels(len(parts), owners, tags).take(column.codes)
        tags = name_classes(pairs.tags.classes, pairs.tags.codes, what, self.exact)
        return distinct_pairs(len(column), pairs.rows, tags)


def _answer(text: str) -> bool | None:
    """What a cell of a yes-or-no column says."""
    return next((said for form, said in _ANSWERS.items() if re.fullmatch(form, fold(text))), None)


def _is_ticked(column: Labels) -> bool:
    return all(_answer(text) or not text.strip() for text in column.classes)


def _said(column: Labels) -> list[bool | None]:
    is_ticked = _is_ticked(column)
    return [bool(text.strip()) if is_ticked else _answer(text) for text in column.classes]


def _answers(name: str, column: Labels) -> Array:
    answers = _said(column)
    if None in answers:
        raise SamplingError(
            f"The label column {name!r} holds {column.classes[answers.index(None)]!r}. With "
            "several label columns, each holds 1 or 0, or yes or no."
        )
    flags: Array = np.array(answers)[column.codes]
    return flags


def _refuse_joined(texts: Sequence[str], what: str) -> None:
    """A class such as "light blue" may stand beside "light" and "blue"; three such do not."""
    alone = set(map(fold, texts))
    for mark in "|;,/+ ":
        joined = {text: set(map(fold, text.split(mark))) for text in alone if mark in text}
        uses = Counter([*alone, *(part for parts in joined.values() for part in parts)])
        if mark in "|;":
            found = [text for text, parts in joined.items() if any(uses[p] > 1 for p in parts)]
        else:
            found = [text for text, parts in joined.items() if parts <= alone]
        if len(found) >= (1 if mark in "|;" else 3):
            raise SamplingError(
                f"{what} holds {min(found)!r}, which looks like several labels. Set "
                f"\"label_separator='{mark}'\" if so, or \"label_separator=''\" if it is one class."
            )

"""Let paths and column names be typed as they are, where Hydra's grammar would want quotes."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException


def quoted(argument: str) -> str:
    """Only what Hydra would refuse is changed.

    >>> print(quoted("data.path=claims (1).csv"), quoted("data.ignore=[größe,x]"), quoted("a=1,2"))
    data.path='claims (1).csv' data.ignore=['größe','x'] a=1,2
    """
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or _parses(argument):
        return argument
    items = ".+" if os.path.exists(value) or len(value) == 1 else r"(?! )[^,\[\]]+"
    mended = f"{key}={re.sub(items, lambda item: _in_quotes(item[0]), value)}"
    is_own_attempt = re.match(r"""\[?['"{]|[a-z_]+\(.*\)$""", value) and not os.path.exists(value)
    return mended if _parses(mended) and not is_own_attempt else argument


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _parses(argument: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return False
    return True

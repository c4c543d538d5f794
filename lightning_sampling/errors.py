"""The error that bad input raises, and the checks that many options share."""

import math
import warnings
from collections.abc import Collection, Iterable
from importlib import import_module
from itertools import islice
from numbers import Integral, Real
from typing import Any

MAX_SAMPLES = 2**31 - 1


class SamplingError(ValueError):
    """Bad input. The message names the cause and the fix."""


class ContinuousLabelsError(SamplingError):
    """The labels have fractions, so they are no classes."""


class MissingColumnError(SamplingError):
    """The dataset does not say what its labels, groups or weights are."""


class DataWarning(UserWarning):
    """Something about the data that the user should know, though the result is still right."""


def warn_about_data(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def require(module: str, extra: str) -> Any:
    """Import what an extra provides."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise SamplingError(
            f"{module} is not installed. In the checkout, run: pip install '.[{extra}]'"
        ) from error


class Extra:
    """A module that an extra provides, imported when it is first used."""

    def __init__(self, module: str, extra: str) -> None:
        self._names = module, extra

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Such as what doctest and pickle look for.
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(require(*self._names), name))


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SamplingError(f"{name}={value!r} is not valid: use a whole number, {least} or more.")
    return int(value)


def number(name: str, value: object, least: float = 0, most: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        span = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise SamplingError(f"{name}={value!r} is not valid: use a number {span}.")
    return float(value)


def positive_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise SamplingError(f"{name}={value!r} is not valid: use a number above 0.")
    return float(value)


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise SamplingError(f"{name}={value!r} is not valid: use one of {listing(choices)}.")
    return value


def exactly_one(**options: object) -> None:
    given = [f"{name}={value!r:.40}" for name, value in options.items() if value is not None]
    if len(given) != 1:
        got = " and ".join(given) or "none"
        fix = " Unset the others, with None or null." if given else ""
        raise SamplingError(f"Give exactly one of {', '.join(options)}; got {got}.{fix}")


def within_limit(what: str, count: float, fix: str, limit: int = MAX_SAMPLES) -> None:
    if count > limit:
        raise SamplingError(f"{count:,.0f} {what} is past the limit of {limit:,}. {fix}")


def listing(values: Iterable[object], most: int = 20) -> str:
    """Quote the first few values for a message.

    >>> listing("abc", most=2)
    "'a', 'b', ..."
    """
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def listed(names: Any) -> list[str]:
    """An option that takes no name, one, or several."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(name) for name in ([names] if is_one else names)]

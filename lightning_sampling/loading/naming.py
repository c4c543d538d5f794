"""Name a sampler in plain data, which a config or a `weights_only` checkpoint can hold."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, MutableSequence
from dataclasses import asdict
from functools import cache, partial
from importlib import resources
from typing import TYPE_CHECKING, Any, Literal, Protocol

import yaml

from lightning_sampling.engine.schedules import NAMED
from lightning_sampling.engine.stages import Stages
from lightning_sampling.errors import SamplingError, listing
from lightning_sampling.samplers.base import GlobalBatchSampler

# LightningCLI knows a class by its short name only once it is imported.
from lightning_sampling.samplers import (  # noqa: F401  # isort: skip
    cbgs, concat, grouped, priority, ratio, repeat_factor, shuffle, weighted,
)  # fmt: skip

# Ours, LightningCLI's and Hydra's.
_NAME_KEYS = "name", "class_path", "_target_"
_NESTING_KEYS = "init_args", "dict_kwargs"
_HYDRA_KEYS = "_partial_", "_convert_", "_recursive_"
_SCHEDULES = Stages, *map(type, NAMED.values())


class BuildsSampler(Protocol):
    """LightningCLI offers a sampler's other arguments as options, and leaves these to us."""

    def __call__(
        self,
        data: Any,
        /,
        *,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        seed: int | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> GlobalBatchSampler: ...


# LightningCLI tries these in order, and would take a preset for a callable that it cannot save.
Preset = Literal[
    "balanced", "cbgs", "concat", "density", "group", "hard", "pk", "priority", "progressive",
    "ratio", "repeat_factor", "shuffle", "sqrt", "weighted",
]  # fmt: skip
if TYPE_CHECKING:
    SamplerLike = BuildsSampler | Callable[..., GlobalBatchSampler] | str | Mapping[str, Any] | None
    """The type of a `sampler` option."""
else:
    SamplerLike = Preset | BuildsSampler | None  # It cannot save any other form in its config.


def is_named(value: Any) -> bool:
    """Whether it is a mapping that names a sampler or a schedule."""
    return isinstance(value, Mapping) and any(isinstance(value.get(k), str) for k in _NAME_KEYS)


def as_factory(given: Any) -> Any:
    """A `partial` for a name or a mapping. Anything else stays what it is.

    >>> as_factory({"name": "RatioSampler", "ratio": 3}).keywords
    {'ratio': 3}
    """
    if isinstance(given, partial) and given.args and _is_sampler(given.args[-1]):
        return partial(given.args[-1], **given.keywords)  # LightningCLI's, which holds its parser.
    if not isinstance(given, str) and not is_named(given):
        return given
    name, options = _taken_apart({"name": given} if isinstance(given, str) else given)
    if name in _presets():
        name, options = _taken_apart(_presets()[name] | options)
    # Nothing else is called, since such data may come from a checkpoint.
    if not _is_sampler(target := _resolved(name)):
        raise SamplingError(
            f"{name!r} names no sampler. Use a preset ({listing(_presets())}), a class such as "
            "'RatioSampler', or the import path of a sampler class of your own."
        )
    return partial(target, **{key: _with_schedules(value) for key, value in options.items()})


def as_plain_data(given: Any) -> Any:
    """The way back, for a sampler's class, `partial` or config. Anything else stays what it is."""
    if is_named(given) and _names_a_sampler(given):
        return _plain(given)
    target, options = given, {}
    if isinstance(given, partial) and not given.args:
        target, options = given.func, given.keywords
    if not _is_sampler(target):
        return given
    owner = getattr(target, "__self__", target)
    name = owner.__qualname__ + ("" if owner is target else f".{target.__name__}")
    # A module of ours may move, and its public name will not.
    is_public = _resolved(owner.__qualname__) is owner
    return {"name": name if is_public else f"{owner.__module__}.{name}", **_plain(options)}


def _names_a_sampler(named: Mapping[str, Any]) -> bool:
    """Of those that are loaded: a model's config has a name too, which is not ours to import."""
    name = _taken_apart(named)[0]
    classes = [GlobalBatchSampler]
    for kind in classes:
        classes.extend(kind.__subclasses__())
    return name in _presets() or any(kind.__name__ in name.split(".") for kind in classes)


def _plain(value: Any) -> Any:
    if type(value) is Stages:
        stages = dict(zip(value.starts, value.values, strict=True))
        return {"name": "Stages", "stages": _plain(stages), "blend": value.blend}
    if type(value) in _SCHEDULES:
        return {"name": type(value).__name__, **asdict(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [*map(_plain, value)] if isinstance(value, MutableSequence) else value


def _with_schedules(value: Any) -> Any:
    if not is_named(value):
        return value
    name, options = _taken_apart(value)
    if (schedule := _resolved(name)) not in _SCHEDULES:
        known = listing(kind.__name__ for kind in _SCHEDULES)
        raise SamplingError(f"{name!r} names no schedule: use one of {known}.")
    return schedule(**options)


def _taken_apart(named: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    nested = {
        key: value for part in _NESTING_KEYS for key, value in (named.get(part) or {}).items()
    }
    apart = *_NAME_KEYS, *_NESTING_KEYS, *_HYDRA_KEYS
    name = next(named[key] for key in _NAME_KEYS if isinstance(named.get(key), str))
    return name, nested | {key: value for key, value in named.items() if key not in apart}


def _resolved(name: str) -> Any:
    """A name that begins with a capital is one of this library's."""
    try:
        return pkgutil.resolve_name(f"lightning_sampling:{name}" if name[:1].isupper() else name)
    except (ImportError, AttributeError, ValueError):
        return None


def _is_sampler(target: Any) -> bool:
    """A sampler's class, or one of its other constructors."""
    kind = target.__self__ if inspect.ismethod(target) else target
    return isinstance(kind, type) and issubclass(kind, GlobalBatchSampler)


@cache
def _presets() -> dict[str, dict[str, Any]]:
    files = sorted((resources.files("lightning_sampling.presets") / "sampler").iterdir(), key=str)
    return {
        file.name.removesuffix(".yaml"): yaml.safe_load(file.read_bytes())
        for file in files
        if file.name.endswith(".yaml")
    }

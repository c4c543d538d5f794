"""Build objects from configs."""

import inspect
from collections.abc import Mapping
from typing import Any

from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf

from lightning_sampling.data.wrappers import per_file

_INNER = ("dataset", "datasets")


def plain(config: Any) -> Any:
    """Dicts and lists, which a checkpoint can hold and `weights_only=True` can load."""
    if not OmegaConf.is_config(config):
        return config
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def factory(config: Any, **overrides: Any) -> Any:
    """A `partial` of a config's target, with plain dicts and lists as its arguments."""
    return instantiate(plain(config), _partial_=True, _convert_="all", **overrides)


def target_of(config: Any) -> Any:
    target = config["_target_"]
    return get_object(target) if isinstance(target, str) else target


def build(config: Any, **arguments: Any) -> Any:
    """Instantiate a config. `arguments` bypass Hydra, which would parse "${...}" in their text."""
    return factory(config)(**arguments)


def build_offering(config: Any, **offers: Any) -> Any:
    """Instantiate a config, adding the `offers` that its target names and it does not set."""
    names = inspect.signature(target_of(config)).parameters.keys() - config.keys()
    return build(config, **{name: value for name, value in offers.items() if name in names})


def build_dataset(
    dataset: Mapping[str, Any] | DictConfig, shared: Mapping[str, Any] | None = None
) -> Any:
    """Build nested dataset wrappers, handing the `shared` arguments down to the innermost.

    A node is a wrapper if it has `dataset` or `datasets`. It may add `shared` arguments of its own,
    and a dataset's own arguments win. In YAML, use this as a `_target_` with `_recursive_: false`.
    """
    node = dict(plain(dataset))
    defaults = {**(plain(shared) or {}), **node.pop("shared", {})}
    inner = {name: _build_inner(node.pop(name), defaults) for name in _INNER if name in node}
    if inner:
        return build(node, **inner)
    if target_of(node) is per_file:
        # Shared lists are for every file, and must not be matched with the files by position.
        return build(node | {"common": defaults | node.get("common", {})})
    return build(defaults | node)


def _build_inner(node: Any, shared: Mapping[str, Any]) -> Any:
    if isinstance(node, list):
        return [build_dataset(part, shared) for part in node]
    if "_target_" in node:
        return build_dataset(node, shared)
    return {name: build_dataset(part, shared) for name, part in node.items()}

"""Datasets made of other datasets. Labels, groups, class names and batched reads pass through."""

import glob
from collections.abc import Callable, Collection, Iterable, Mapping, MutableSequence, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch.utils.data

from lightning_sampling.data.list_files import read_lines
from lightning_sampling.engine.arrays import Floats
from lightning_sampling.engine.shuffle import derive_key, shuffled_range
from lightning_sampling.errors import SamplingError, exactly_one, whole_number, within_limit
from lightning_sampling.labels.finding import find_multilabels
from lightning_sampling.labels.multilabel import cbgs_factors, repeat_factors
from lightning_sampling.labels.views import DatasetView


class TransformedDataset(DatasetView):
    """Apply `transform` to the first item of each (input, label, ...) sample."""

    def __init__(self, dataset: Any, transform: Callable[[Any], Any]) -> None:
        self.dataset, self.transform = dataset, transform

    def __getitem__(self, index: int) -> Any:
        first, *others = self.dataset[index]
        return self.transform(first), *others


class LazyDataset(DatasetView):
    """A dataset of known length that `build` opens on first use, once in each process."""

    is_lazy = True

    def __init__(self, build: Callable[[], Any], length: int) -> None:
        self._build, self._length = build, whole_number("length", length, least=0)

    def __len__(self) -> int:
        return self._length

    @cached_property
    def dataset(self) -> Any:
        opened = self._build()
        _check_map_style(self._build, opened)
        if len(opened) != self._length:
            raise SamplingError(
                f"{self._build!r} was declared to have {self._length:,} samples but has "
                f"{len(opened):,}. Correct its length."
            )
        return opened


class ConcatDataset(torch.utils.data.ConcatDataset[Any]):
    """Torch's `ConcatDataset`, which also takes a mapping and keeps its keys as `names`."""

    def __init__(self, datasets: Iterable[Any] | Mapping[str, Any]) -> None:
        named: Mapping[Any, Any] = (
            datasets if isinstance(datasets, Mapping) else dict(enumerate(datasets))
        )
        if not named:
            raise SamplingError("There is nothing to concatenate: give at least one dataset.")
        for name, part in named.items():
            _check_map_style(name, part)
        super().__init__(named.values())
        self.names = [str(name) for name in named]


class RepeatDataset(torch.utils.data.Subset[Any]):
    """`dataset`, `times` times over."""

    def __init__(self, dataset: Any, times: int) -> None:
        within_limit("samples", len(dataset) * whole_number("times", times), "Lower times.")
        indices: Any = np.tile(np.arange(len(dataset)), times)
        super().__init__(dataset, indices)


class RepeatFactorDataset(torch.utils.data.Subset[Any]):
    """Each sample as often as its repeat factor says; see `RepeatFactorSampler`.

    The copies are fixed once, so factors round up by default, as in MMDetection.
    """

    def __init__(
        self,
        dataset: Any,
        threshold: float,
        rounding: str = "ceil",
        unlabelled: str = "keep",
        seed: int = 0,
        ignore: Collection[Any] | None = None,
    ) -> None:
        factors = repeat_factors(find_multilabels(dataset, ignore), threshold, rounding, unlabelled)
        super().__init__(dataset, _copies(factors, seed))


class CBGSDataset(torch.utils.data.Subset[Any]):
    """One fixed class-balanced draw. `CBGSSampler` draws afresh each epoch, so it drops nothing."""

    def __init__(self, dataset: Any, seed: int = 0, ignore: Collection[Any] | None = None) -> None:
        super().__init__(dataset, _copies(cbgs_factors(find_multilabels(dataset, ignore)), seed))


def _check_map_style(name: object, part: Any) -> None:
    if isinstance(part, torch.utils.data.IterableDataset) or not hasattr(part, "__len__"):
        raise SamplingError(
            f"The source {name!r} is not a map-style dataset: a sampler needs __len__ and "
            "__getitem__ to choose samples, which an IterableDataset does not allow."
        )


def _copies(factors: Floats, seed: int) -> Any:
    """Each index as many times as its factor, rounded up or down so that the total is kept."""
    within_limit("samples", float(factors.sum()), "Lower the threshold.")
    order = shuffled_range(len(factors), derive_key(seed, "copies"))
    order = order[factors[order].argsort(kind="stable")]  # Keeps the total of each factor, too.
    counts = np.empty(len(factors), np.int64)
    counts[order] = np.diff(np.floor(factors[order].cumsum(dtype=float) + 0.5), prepend=0)
    return np.repeat(np.arange(len(factors)), counts)


def per_file(
    build: Callable[..., Any],
    files: str | Sequence[str] | None = None,
    *,
    list_file: str | None = None,
    argument: str | None = None,
    common: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> ConcatDataset:
    """One dataset for each annotation file, concatenated and named by file.

    `files` is a list of paths or a glob; `list_file` has one path a line, relative to itself. Each
    path goes to `build` first, or under the name `argument`. A list among `arguments` is matched
    with the files by position; to give every dataset the same list, put it in `common`.
    """
    paths = _expand(files, list_file)
    columns = {name: _by_position(name, value, paths) for name, value in arguments.items()}
    datasets = {}
    for position, path in enumerate(paths):
        own = {**(common or {}), **{name: column[position] for name, column in columns.items()}}
        name = f"{path}#{position}" if path in datasets else path
        datasets[name] = build(**own, **{argument: path}) if argument else build(path, **own)
    return ConcatDataset(datasets)


def _expand(files: str | Sequence[str] | None, list_file: str | None) -> list[str]:
    exactly_one(files=files, list_file=list_file)
    if list_file is not None:
        paths = [str(Path(list_file).parent / line) for line in read_lines(list_file)]
    elif isinstance(files, str | Path):
        pattern = str(files)
        paths = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))
    else:
        paths = [str(path) for path in files or ()]
    if not paths:
        raise SamplingError(f"{list_file or files!r} names no file. Check the path or the pattern.")
    return paths


def _by_position(name: str, value: Any, paths: Sequence[str]) -> Sequence[Any]:
    if not isinstance(value, MutableSequence):
        return [value] * len(paths)
    if len(value) != len(paths):
        raise SamplingError(
            f"{name} has {len(value)} values for {len(paths)} files. Give one a file, or move it "
            "under common= to give every dataset the whole list."
        )
    return value

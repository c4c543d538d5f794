"""The keywords that samplers share, and those among them that have a value for each sample."""

from collections.abc import Callable, Mapping, MutableSequence
from typing import Any, TypedDict

import numpy as np

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import SamplingError
from lightning_sampling.labels.attributes import records_of
from lightning_sampling.labels.encoding import Labels
from lightning_sampling.labels.finding import find_labels, find_numbers, is_plain_values
from lightning_sampling.labels.rows import followed_dataset


class DeviceOptions(TypedDict, total=False):
    batch_size: int | None
    global_batch_size: int | None
    seed: int | None
    num_replicas: int | None
    rank: int | None
    bucket_by: Any
    bucket_window: int | None
    max_tokens: int | None


class BatchOptions(DeviceOptions, total=False):
    """The keywords that every sampler takes; `GlobalBatchSampler` and `PlannedSampler` explain."""

    steps_per_epoch: int | None


class FocusOptions(TypedDict, total=False):
    focus: float
    focus_correction: float | None
    update_every: int | None


class LevelOptions(TypedDict, total=False):
    within: Any
    within_power: float


class LearningOptions(BatchOptions, FocusOptions, total=False):
    """Those of the samplers with strata; `LearningSampler` explains."""


class StratumOptions(LearningOptions, LevelOptions, total=False):
    """Those of the samplers whose strata can have levels; `StratifiedSampler` explains."""


class MultiLabelOptions(LearningOptions, total=False):
    """`AdaptingSampler` explains."""

    adapt: float
    adapt_source: str
    adapt_target: Any
    adapt_floor: float


class SourceOptions(MultiLabelOptions, LevelOptions, total=False):
    """Those of `ConcatSampler`."""


def with_columns(options: Mapping[str, Any], data: Any) -> Any:
    """Replace the names of columns by those of `data`, or of the dataset that it describes."""
    found = dict(options)
    if (lengths := options.get("bucket_by")) is not None:
        found["bucket_by"] = _column("bucket_by", lengths, data, find_numbers)
    if (within := options.get("within")) is not None:
        found["within"] = [_column("within", each, data, find_labels) for each in _levels(within)]
    return found


def _column(option: str, given: Any, data: Any, find: Callable[[Any, str], Any]) -> Any:
    if is_plain_values(given) and not np.isscalar(given):
        return given
    if not isinstance(given, str):
        raise SamplingError(
            f"{option}={given!r:.60} is not valid: give a value a sample, or a column's name."
        )
    try:
        return find(_dataset(data, option), given)
    except SamplingError as error:
        raise SamplingError(f"{option}={given!r}: {error}") from error


def read_levels(within: Any, size: int) -> list[Labels]:
    levels = [find_labels(level) for level in _levels(within)]
    for level in levels:
        _check_count("within", len(level), size)
    return levels


def read_lengths(values: Any, size: int) -> Ints:
    lengths = find_numbers(values)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf":
        raise SamplingError("bucket_by must hold a number for each sample: its length.")
    _check_count("bucket_by", len(lengths), size)
    if not 0 <= lengths.min() <= lengths.max() < 2**31:
        row = int(np.argmin((lengths >= 0) & (lengths < 2**31)))
        raise SamplingError(f"Sample {row} has the length {lengths[row]}: use 0 to 2**31.")
    if lengths.dtype.kind == "f" and (lengths % 1).any():
        raise SamplingError("bucket_by holds fractions: use whole units, such as milliseconds.")
    whole: Ints = np.maximum(lengths, 1).astype(np.int32)
    return whole


def _levels(within: Any) -> list[Any]:
    """A list holds several levels if they are columns, or a few names that all differ."""
    if isinstance(within, MutableSequence | tuple) and 0 < len(within) <= 8:
        names = [each for each in within if isinstance(each, str)]
        columns = [each for each in within if is_plain_values(each) and not np.isscalar(each)]
        if len({*names}) + len(columns) == len(within):
            return list(within)
    return [within]


def _dataset(data: Any, option: str) -> Any:
    if records_of(data) or (not is_plain_values(data) and not isinstance(data, Mapping)):
        return data
    if (dataset := followed_dataset()) is None or isinstance(dataset, Mapping):
        raise SamplingError(f"A name as {option} needs a dataset: give the values instead.")
    return dataset


def _check_count(option: str, count: int, size: int) -> None:
    if count != size:
        raise SamplingError(f"{option} has {count:,} values for {size:,} samples: give one each.")

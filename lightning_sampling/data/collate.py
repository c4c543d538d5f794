"""Turn a list of samples into a batch, by key."""

from collections import UserDict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch.utils.data import default_collate

from lightning_sampling.errors import SamplingError, listing

Field = str | int


class _StaysOnCpu(str):
    """Marks a key. Keys survive when Lightning or torch rebuilds a mapping; attributes do not."""

    __slots__ = ()


@runtime_checkable
class _Movable(Protocol):
    def to(self, device: torch.device) -> Any: ...


class PartlyOnCpu(UserDict[Any, Any]):
    """A batch with `cpu_only` fields. It is not a `dict`, since DDP would move all of one."""

    def to(self, device: torch.device, **_: Any) -> "PartlyOnCpu":
        def moved(value: Any) -> Any:
            return apply_to_collection(value, _Movable, lambda item: item.to(device))

        return PartlyOnCpu(
            {k: v if isinstance(k, _StaysOnCpu) else moved(v) for k, v in self.items()}
        )


class Collate:
    """Stack numbers, arrays and tensors; leave strings, paths, `None` and objects in lists.

    Fields are named by key (`"boxes"`), by path (`"target.boxes"`), or by position in a tuple.

    Args:
        ragged: fields that always come back as a list.
        pad: fields to pad at the end of each axis, with the value to pad with. The original shapes
            come under `"<key>_size"`; a field of a tuple becomes the pair (padded, shapes).
        cpu_only: fields of a dict that are not moved to the device.
        channels_last: image fields to store in torch's channels-last layout.

    >>> samples = [{"x": torch.ones(1), "file": "a"}, {"file": "b", "x": torch.ones(2)}]
    >>> batch = Collate(pad={"x": 0})(samples)
    >>> batch["x"].tolist(), batch["x_size"].tolist(), batch["file"]
    ([[1.0, 0.0], [1.0, 1.0]], [[1], [2]], ['a', 'b'])
    """

    def __init__(
        self,
        ragged: Collection[Field] = (),
        pad: Mapping[Field, float] | None = None,
        cpu_only: Collection[Field] = (),
        channels_last: Collection[Field] = (),
    ) -> None:
        self._ragged, self._cpu_only = _names(ragged), _names(cpu_only)
        self._channels_last = _names(channels_last)
        self._pad = {str(field): value for field, value in (pad or {}).items()}
        if both := self._ragged & self._pad.keys():
            raise SamplingError(f"{listing(both)} cannot be both ragged and padded: choose one.")
        self.declared = self._ragged | self._cpu_only | self._channels_last | self._pad.keys()

    def __call__(self, samples: Sequence[Any]) -> Any:
        seen: set[str] = set()
        # A sample that is a list is a record, like a tuple; only lists inside it are data.
        records = [tuple(sample) if type(sample) is list else sample for sample in samples]
        batch = self._collate(records, "", seen)
        if unknown := self.declared - seen:
            raise SamplingError(
                f"Collate declares {listing(sorted(unknown))}, but the samples' fields are "
                f"{listing(sorted(seen - {''}))}."
            )
        return batch

    def _collate(self, values: Sequence[Any], path: str, seen: set[str]) -> Any:
        names = _aliases(path)
        seen |= names
        if names & self._ragged:
            return [_as_tensor_if_numeric(value) for value in values]
        if padded := names & self._pad.keys():
            stacked, sizes = _pad(values, self._pad[max(padded, key=len)], path)
            return self._lay_out(stacked, path), sizes
        # Only a list or an array has to be looked into; otherwise one value stands for its type.
        kinds = {type(value): value for value in values}
        forms = set(map(_form, values if kinds.keys() & {list, np.ndarray} else kinds.values()))
        if len(forms) > 1 and not path:
            raise _unlike(f"are {' or '.join(sorted(forms))}")
        if len(forms) > 1:
            raise _uneven(path, f"is {' in some samples and '.join(sorted(forms))} in others")
        match forms.pop():
            case "numeric":
                return self._lay_out(_stack(values, path), path)
            case "a mapping":
                return self._by_key(values, path, seen)
            case "a sequence":
                return self._by_position(values, path, seen)
        return list(values)

    def _by_key(self, values: Sequence[Mapping[Any, Any]], path: str, seen: set[str]) -> Any:
        keys = values[0].keys()
        if other := next((value.keys() for value in values if value.keys() != keys), None):
            odd = listing(sorted(map(str, keys ^ other)))
            raise SamplingError(
                f"Only some samples have {odd}. Give every sample, of every source, the same keys."
            )
        batch = {}
        for key in keys:
            field = f"{path}.{key}" if path else str(key)
            name = _StaysOnCpu(key) if _aliases(field) & self._cpu_only else key
            batch[name] = self._collate([value[key] for value in values], field, seen)
            if _aliases(field) & self._pad.keys():
                if f"{key}_size" in keys:
                    raise SamplingError(f"Padding {key!r} would overwrite '{key}_size': rename it.")
                batch[name], batch[f"{key}_size"] = batch[name]
        return PartlyOnCpu(batch) if any(isinstance(key, _StaysOnCpu) for key in batch) else batch

    def _by_position(self, values: Sequence[Sequence[Any]], path: str, seen: set[str]) -> Any:
        if len(lengths := {len(value) for value in values}) > 1 and not path:
            raise _unlike(f"have {' or '.join(map(str, sorted(lengths)))} fields")
        if len(lengths) > 1:
            raise _uneven(path, f"has the lengths {listing(sorted(lengths))}")
        fields = [
            self._collate(column, f"{path}.{position}" if path else str(position), seen)
            for position, column in enumerate(zip(*values, strict=True))
        ]
        return type(values[0])(*fields) if hasattr(values[0], "_fields") else fields

    def _lay_out(self, batch: torch.Tensor, path: str) -> torch.Tensor:
        if not _aliases(path) & self._channels_last:
            return batch
        if batch.ndim not in (4, 5):
            raise SamplingError(
                f"channels_last needs images or volumes with channels first, but {path!r} has "
                f"samples of shape {tuple(batch.shape[1:])}."
            )
        layout = torch.channels_last if batch.ndim == 4 else torch.channels_last_3d
        return batch.contiguous(memory_format=layout)


def _names(fields: Collection[Field]) -> set[str]:
    return {fields} if isinstance(fields, str) else set(map(str, fields))


def _aliases(path: str) -> set[str]:
    """A nested field answers to its key as well as its path; a nested position, to its path."""
    key = path.rpartition(".")[2]
    return {path} if key.isdigit() else {path, key}


def _is_numeric(value: object) -> bool:
    if isinstance(value, torch.Tensor | int | float):
        return True
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"


def _form(value: object) -> str:
    if _is_numeric(value):
        return "numeric"
    if isinstance(value, Mapping):
        return "a mapping"
    views = isinstance(value, list) and value and all(isinstance(v, torch.Tensor) for v in value)
    return "a sequence" if views or isinstance(value, tuple) else "None, text or an object"


def _as_tensor_if_numeric(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray) and _is_numeric(value)
    return torch.from_numpy(value.copy()) if is_array else value


def _stack(values: Sequence[Any], path: str) -> torch.Tensor:
    try:
        if all(issubclass(kind, torch.Tensor) for kind in set(map(type, values))):
            stacked: torch.Tensor = default_collate(
                list(values)
            )  # In a worker, into shared memory.
            return stacked
        return torch.from_numpy(np.array(values))
    except (RuntimeError, ValueError) as error:
        if len(shapes := {tuple(getattr(value, "shape", ())) for value in values}) == 1:
            raise
        raise _uneven(path, f"has the shapes {listing(sorted(shapes), most=3)}") from error


def _pad(values: Sequence[Any], fill: float, path: str) -> tuple[torch.Tensor, torch.Tensor]:
    tensors = [torch.as_tensor(_as_tensor_if_numeric(value)) for value in values]
    if len({tensor.ndim for tensor in tensors}) > 1:
        raise SamplingError(
            f"Cannot pad {path!r}, whose samples differ in their number of axes. "
            "Give an empty sample a shape such as (0, 4)."
        )
    sizes = torch.tensor([tensor.shape for tensor in tensors])
    # An empty list has no type of its own, so the largest sample decides.
    largest = max(tensors, key=torch.Tensor.numel)
    batch = largest.new_full((len(tensors), *sizes.amax(dim=0).tolist()), fill)
    for row, tensor in zip(batch, tensors, strict=True):
        row[tuple(map(slice, tensor.shape))] = tensor
    return batch, sizes


def _uneven(path: str, problem: str) -> SamplingError:
    return SamplingError(
        f"The field {path!r} {problem}, so it cannot be stacked. Declare it, as "
        f"Collate(ragged=[{path!r}]) for a list or Collate(pad={{{path!r}: 0}}) to pad it."
    )


def _unlike(problem: str) -> SamplingError:
    return SamplingError(
        f"The samples of one batch {problem}. Make every sample, of every source, return the same "
        "fields."
    )

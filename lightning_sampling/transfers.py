"""Copies to and from a GPU that the host does not wait for. Elsewhere they are plain copies."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device | None) -> Tensor:
    """The tensor must not change afterwards."""
    if device is None or device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)  # On MPS, a copy that does not block can outlive its source.
    # From other memory, CUDA may first wait for all that is queued.
    return tensor.pin_memory().to(device, non_blocking=True)


class Upload:
    """Begins to copy pinned tensors, beside the device's other work."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._device, self._copies, self._done = device, list(tensors), None
        if device.type == "cuda":
            with torch.cuda.stream(stream := _side_stream(device)):
                self._copies = [tensor.to(device, non_blocking=True) for tensor in tensors]
            self._done = stream.record_event()

    def finished(self) -> list[Tensor]:
        """The device's next work waits for them; the host does not."""
        if self._done is not None:
            stream: Any = torch.cuda.current_stream(self._device)
            stream.wait_event(self._done)
            for copy in self._copies:
                copy.record_stream(stream)
        return self._copies


class Download:
    """Begins to copy a tensor to the host, after the collective `work` that fills it, if any.

    A later `.cpu()` would wait for all the steps that have been queued since.
    """

    def __init__(self, tensor: Tensor, work: Any = None, by_nccl: bool = False) -> None:
        self._work, self._done = work, None
        if tensor.is_cuda and work is None:
            self._start(tensor)
        elif by_nccl:  # Its `wait` holds up a stream, where that of other backends holds the host.
            with torch.cuda.stream(stream := _side_stream(tensor.device)):
                work.wait()
                self._start(tensor)
            tensor.record_stream(stream)
        else:
            self._tensor = tensor.clone() if work is None else tensor

    def _start(self, tensor: Tensor) -> None:
        stream: Any = torch.cuda.current_stream(tensor.device)
        self._tensor, self._work = tensor.to("cpu", non_blocking=True), None
        self._done = stream.record_event()

    def finished(self) -> Tensor:
        if self._done is not None:
            self._done.synchronize()
        if self._work is not None:
            self._work.wait()
        return self._tensor.cpu()


@cache
def _side_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

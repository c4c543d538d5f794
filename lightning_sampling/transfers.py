"""Copies to and from a GPU that the host does not wait for. Elsewhere they are plain copies."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


def to_device(tensor: Tensor, device: torch.device | None) -> Tensor:
    """The tensor must not change afterwards."""
    # On MPS, a copy that does not block may still be reading when its source is freed.
    return tensor.to(device, non_blocking=device is not None and device.type == "cuda")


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
    """A tensor on its way to the host, after the collective `work` that fills it, if any.

    Begun `early`, a copy waits for this step alone, and not for all that are queued by the time
    it is needed.
    """

    def __init__(self, tensor: Tensor, work: Any = None, early: bool = False) -> None:
        self._tensor, self._work, self._done = tensor, work, None
        if early and tensor.is_cuda:
            stream: Any = torch.cuda.current_stream(tensor.device)
            self._tensor = tensor.to("cpu", non_blocking=True)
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

"""Hold signals back until all ranks are between the same two steps."""

import signal
import threading
from collections.abc import Callable
from itertools import compress
from typing import Any

import torch
import torch.distributed as dist

from lightning_sampling.integrations.lightning.bases import Trainer
from lightning_sampling.integrations.lightning.private.fit_loop import (
    requeue_signal,
    restores_signal_handlers,
)
from lightning_sampling.integrations.lightning.trainers import lightning_of


class HeldSignals:
    """Python runs a handler at any line, and these handlers save, raise or start a collective.

    A second Ctrl-C is not held, so that a step which hangs can still be stopped.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._received: set[int] = set()
        self._shared = [requeue_signal(trainer), signal.SIGTERM, signal.SIGINT]
        self.is_delivering = False
        """Stays true if a handler raises, which it then does on every rank."""
        self._hold(*self._shared)

    @property
    def has_any(self) -> bool:
        return not self._received.isdisjoint(self._shared)

    def deliver(self, is_ready: bool = True) -> None:
        """Run the handlers of what any rank has received, if all are ready. All must call this."""
        # Torch sets this one when it starts workers. It raises if a signal has ended them too.
        self._hold(getattr(signal, "SIGCHLD", 0))
        for number in self._received_by_any(is_ready):
            self._received.discard(number)
            self.is_delivering = True
            if handler := self._handlers.get(number):
                handler(number, None)
            if self._trainer.received_sigterm:
                raise lightning_of(self._trainer, "utilities.exceptions").SIGTERMException
            self.is_delivering = False
        for number in set() if self.has_any else self._received.copy():
            self._received.discard(number)
            self._handlers[number](number, None)

    def release(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        for number in self._received:  # They came after the last delivery.
            signal.raise_signal(number)

    def _hold(self, *numbers: int) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in {*numbers} - {0, *self._handlers}:
            handler = signal.getsignal(number)
            if callable(handler) and restores_signal_handlers(self._trainer):
                self._handlers[number] = handler
                signal.signal(number, self._note)

    def _note(self, number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in self._received:
            self._handlers[number](number, frame)
        self._received.add(number)

    def _received_by_any(self, is_ready: bool) -> list[int]:
        flags = [number in self._received for number in self._shared] + [not is_ready]
        if self._trainer.world_size > 1 and dist.is_initialized():
            shared = torch.tensor(
                flags, dtype=torch.int32, device=self._trainer.strategy.root_device
            )
            dist.all_reduce(shared)
            flags = shared.tolist()
        return [] if flags[-1] else list(compress(self._shared, flags))

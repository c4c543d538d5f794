"""Make this process safe to start workers from."""

import copyreg
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np

from lightning_sampling.data.memmaps import reduce_array
from lightning_sampling.ranks import is_distributed

_LONGEST_WAIT = 2.0


@contextmanager
def starting_workers() -> Iterator[None]:
    _raise_open_file_limit()
    if is_distributed():
        _let_collectives_settle()
    # A forked worker must not collect its parent's garbage: the destructor of a discarded process
    # group waits for threads that the fork did not copy.
    was_frozen = gc.get_freeze_count() > 0
    gc.freeze()
    try:
        with _memmaps_by_name():
            yield
    finally:
        if not was_frozen:
            gc.unfreeze()


@contextmanager
def _memmaps_by_name() -> Iterator[None]:
    """For workers that are spawned, and so get a pickle of the dataset."""
    reducers = {np.memmap: reduce_array, np.ndarray: reduce_array}
    with mock.patch.dict(copyreg.dispatch_table, reducers):
        yield


def _let_collectives_settle() -> None:
    """Wait until the process group's threads are asleep.

    Just after a collective, such a thread frees its tensors, for which it takes the lock on
    Python's list of threads. On Python 3.11, a child forked at that moment waits for the lock
    for ever. A thread also sleeps while it waits for the GIL, so one look is not enough.
    """
    deadline, quiet_looks = time.monotonic() + _LONGEST_WAIT, 0
    while quiet_looks < 3 and time.monotonic() < deadline:
        time.sleep(0.001)
        quiet_looks = (
            0 if any(map(_is_busy, Path("/proc/self/task").glob("*"))) else quiet_looks + 1
        )


def _is_busy(thread: Path) -> bool:
    with suppress(OSError):  # The thread has ended.
        name, _, status = (thread / "stat").read_bytes().rpartition(b") ")
        return (b"(pt_gloo" in name or b"(pt_nccl" in name) and not status.startswith(b"S")
    return False


def _raise_open_file_limit() -> None:
    """Workers pass each tensor through a file descriptor, and the usual 1,024 soon run out."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # The most that macOS allows.
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

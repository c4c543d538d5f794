"""Choose how many workers to start, and make this process safe to start them from."""

import copyreg
import gc
import multiprocessing
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from lightning_sampling.data.memmaps import reduce_array

# More batches ahead would make the pace of feedback, and so the draws, depend on the machine.
_BATCHES_AHEAD = 8
_SHARED_BYTES_A_RANK = 4e9


def default_workers(ranks: int) -> dict[str, Any]:
    """Loader options for one of a machine's `ranks`. Workers are forked, so that a script needs
    no guard and nothing is imported again; and only Linux forks safely."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return {}
    workers = min(len(os.sched_getaffinity(0)) // ranks - 1, _BATCHES_AHEAD)
    # One worker only takes a core from training. Batches travel through shared memory, of which
    # a container may have next to none.
    if workers < 2 or shutil.disk_usage("/dev/shm").total < _SHARED_BYTES_A_RANK * ranks:
        return {}
    return {
        "num_workers": workers,
        "prefetch_factor": min(_BATCHES_AHEAD // workers, 2),
        "persistent_workers": True,
        "multiprocessing_context": "fork",
    }


@contextmanager
def starting_workers() -> Iterator[None]:
    _raise_open_file_limit()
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


def _raise_open_file_limit() -> None:
    """Workers pass each tensor through a file descriptor, and the usual 1,024 soon run out."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # The most that macOS allows.
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

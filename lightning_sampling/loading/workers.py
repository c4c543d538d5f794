"""Make this process safe to start workers from."""

import copyreg
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np

from lightning_sampling.data.memmaps import reduce_array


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

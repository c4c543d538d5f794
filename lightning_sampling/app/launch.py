"""Let each job of a Hydra sweep start its own DDP processes, and leave nothing behind."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch
import torch.distributed as dist
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import flag_override


@contextmanager
def isolated_job() -> Iterator[None]:
    """Lightning starts the other ranks from `sys.argv`, which in a sweep would rerun all of it.

    It also leaves its rank in the environment, where the next job would take it for a launcher's.
    """
    threads = torch.get_num_threads()
    with mock.patch.dict(os.environ), mock.patch.object(sys, "argv", _own_command()):
        try:
            yield
        finally:
            torch.set_num_threads(threads)
        # Not after an error: the other ranks may be waiting for this one.
        if dist.is_initialized():
            dist.barrier()
            dist.destroy_process_group()


def _own_command() -> list[str]:
    hydra = HydraConfig.get()
    if hydra.mode != RunMode.MULTIRUN:
        return sys.argv
    with flag_override(hydra, "readonly", False):  # type: ignore[arg-type]
        hydra.run.dir = hydra.runtime.output_dir
    folders = [
        source.path for source in hydra.runtime.config_sources if source.provider == "command-line"
    ]
    flags = [
        f"--config-name={hydra.job.config_name}",
        *(f"--config-dir={path}" for path in folders),
    ]
    return [sys.argv[0], *flags, *hydra.overrides.task, "hydra.mode=RUN"]

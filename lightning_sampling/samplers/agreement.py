"""Check that all ranks have built the same sampler."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch.distributed as dist

from lightning_sampling.errors import SamplingError
from lightning_sampling.ranks import is_distributed
from lightning_sampling.samplers.state import differences

_PATIENCE_SECONDS = 5
_checked: set[str] = set()


def check_pair(ranks: tuple[int, int], first: Mapping[str, Any], other: Mapping[str, Any]) -> None:
    if changed := differences(first, other, *(f"on rank {rank}" for rank in ranks)):
        raise SamplingError(
            f"The ranks disagree: {changed}. Build the same dataset and sampler on every rank: "
            "seed any split, and sort any listing of files. For a sampler that is one rank's own, "
            "pass num_replicas=1."
        )


def check_as_ranks_arrive(fingerprint: Callable[[], Mapping[str, Any]], replicas: int) -> None:
    """For a loop of the user's own, in which one rank may look at some batches alone.

    A collective would then hang, so each rank compares itself with the first to arrive, through
    the process group's store. It waits a little for the others, so that all can raise together.
    """
    if replicas == 1 or not is_distributed() or dist.get_world_size() != replicas:
        return
    if (own := json.dumps(fingerprint(), default=str)) in _checked:
        return
    world: Any = dist.group.WORLD
    store, key = world.get_group_store(), f"lightning_sampling/{len(_checked)}"
    first_key, count_key, fault_key = f"{key}/first", f"{key}/count", f"{key}/fault"
    _checked.add(own)
    arrival = json.dumps([dist.get_rank(), own])
    first_rank, first = json.loads(store.compare_set(first_key, "", arrival))
    try:
        check_pair((first_rank, dist.get_rank()), json.loads(first), json.loads(own))
    except SamplingError as error:
        store.set(fault_key, str(error))
    store.add(count_key, 1)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while store.add(count_key, 0) < replicas and time.monotonic() < deadline:
        time.sleep(0.02)
    if store.check([fault_key]):
        raise SamplingError(store.get(fault_key).decode())

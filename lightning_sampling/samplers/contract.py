"""The guarantees as checks, for this library's samplers and for yours.

Each check takes `make`, which builds the sampler from the common keywords::

    @pytest.mark.parametrize("check", contract.CHECKS)
    def test_my_sampler(check):
        check(partial(MySampler, labels), global_batch_size=12)
"""

import io
import math
import pickle
import random
import tracemalloc
from collections.abc import Callable
from itertools import islice

import numpy as np
import torch

from lightning_sampling.engine.arrays import Ints
from lightning_sampling.errors import MAX_SAMPLES
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.concat import ConcatSampler
from lightning_sampling.samplers.priority import ClassPrioritySampler
from lightning_sampling.samplers.stratified import StratifiedSampler

Make = Callable[..., GlobalBatchSampler]

_EPOCHS = 3


def run_ranks(make: Make, global_batch_size: int, replicas: int, epochs: int = _EPOCHS) -> Ints:
    """Every index that a simulated run draws, by epoch, step, rank and place in the batch."""
    options = {"global_batch_size": global_batch_size, "num_replicas": replicas}
    samplers = [make(**options, rank=rank) for rank in range(replicas)]
    return np.array([[list(sampler) for _ in range(epochs)] for sampler in samplers]).transpose(
        1, 2, 0, 3
    )


def check_exact_shares(make: Make, global_batch_size: int) -> None:
    """1. Whole shares are met in every batch, and running counts stay near their targets."""
    sampler = make(global_batch_size=global_batch_size)
    stratum = _stratum_of_samples(sampler)
    if stratum is None or not isinstance(sampler, StratifiedSampler) or not _mixes_batches(sampler):
        return
    strata, bundle = len(sampler.strata), sampler.bundle
    error = np.zeros(strata)
    for epoch in range(_EPOCHS):
        sampler.set_epoch(epoch)
        target = sampler.stratum_probabilities() * global_batch_size / bundle
        whole = np.abs(target - target.round()) < 1e-11
        for batch in sampler:
            excess = np.bincount(stratum[batch], minlength=strata) / bundle - target
            assert np.allclose(excess[whole], 0), "a whole share was missed in a batch"
            error += excess
            if not isinstance(sampler, ClassPrioritySampler):  # Its rounding is random.
                assert np.abs(error).max() <= max(1, math.log2(strata)) + 1e-6, "a count drifted"


def check_any_number_of_devices(make: Make, global_batch_size: int) -> None:
    """2. A step holds the same samples for any world size."""
    alone = np.sort(run_ranks(make, global_batch_size, 1)[:, :, 0])
    for replicas in _world_sizes(make, global_batch_size):
        shared = run_ranks(make, global_batch_size, replicas).reshape(alone.shape)
        assert np.array_equal(np.sort(shared), alone), f"the batches differ on {replicas} ranks"


def check_fair_ranks(make: Make, global_batch_size: int) -> None:
    """3. Each rank gets its part of every stratum, to within one sample."""
    sampler = make(global_batch_size=global_batch_size)
    if (stratum := _stratum_of_samples(sampler)) is None:
        return
    for replicas in _world_sizes(make, global_batch_size):
        drawn = stratum[run_ranks(make, global_batch_size, replicas, epochs=1)[0]]
        for step in drawn:
            counts = np.array([np.bincount(rank, minlength=stratum.max() + 1) for rank in step])
            assert np.ptp(counts, axis=0).max() <= sampler.bundle, "a rank got more than its part"


def check_even_coverage(make: Make, global_batch_size: int) -> None:
    """4. Use counts within a stratum differ by at most one after every epoch."""
    sampler = make(global_batch_size=global_batch_size)
    stratum = _stratum_of_samples(sampler)
    if stratum is None or getattr(sampler, "replacement", False):
        return
    passes = getattr(sampler, "repeat", 1)
    uses = np.zeros(sampler.size)
    for _ in range(_EPOCHS):
        now = np.bincount(np.ravel(list(sampler)), minlength=sampler.size) / passes
        uses += now
        for members in (stratum == number for number in np.unique(stratum)):
            assert np.ptp(uses[members]) <= 1, "members of a stratum did not take turns"
            if now[members].sum() <= members.sum() and not isinstance(
                sampler, ClassPrioritySampler
            ):
                assert now[members].max() <= 1, "a sample was repeated needlessly"


def check_one_length(make: Make, global_batch_size: int) -> None:
    """5. Every rank takes `len()` full batches, in every epoch."""
    steps = len(make(global_batch_size=global_batch_size))
    for replicas in (1, *_world_sizes(make, global_batch_size)):
        shape = run_ranks(make, global_batch_size, replicas).shape
        assert shape == (_EPOCHS, steps, replicas, global_batch_size // replicas), f"got {shape}"


def check_exact_resume(make: Make, global_batch_size: int) -> None:
    """6. A saved state loads with `weights_only=True`, and the same batches follow."""
    sampler = make(global_batch_size=global_batch_size)
    batches, states = [], []
    for _ in range(_EPOCHS):
        for batch in sampler:
            batches.append(batch)
            states.append(io.BytesIO())
            torch.save(sampler.state_dict(), states[-1])
    ends = {len(sampler) - 1, len(sampler)}
    for done in ends | set(range(0, 2 * len(sampler), max(1, len(sampler) // 6))):
        resumed = make(global_batch_size=global_batch_size)
        resumed.load_state_dict(torch.load(io.BytesIO(states[done].getvalue()), weights_only=True))
        following = [*resumed, *resumed][: len(batches) - done - 1]
        assert following == batches[done + 1 :][: len(following)], f"wrong after step {done + 1}"
        assert len(resumed) == len(sampler), "the length changed"


def check_own_randomness(make: Make, global_batch_size: int) -> None:
    """8. No global generator is read or moved, and neighbouring seeds share no epochs."""

    def global_states() -> list[object]:
        numpy_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
        return [random.getstate(), numpy_state, torch.get_rng_state().tolist()]

    def epochs(seed: int) -> list[list[list[int]]]:
        sampler = make(global_batch_size=global_batch_size, seed=seed)
        return [list(map(sorted, sampler)) for _ in range(_EPOCHS)]

    before, first = global_states(), epochs(seed=0)
    assert global_states() == before, "a global generator moved"
    random.random(), np.random.random(), torch.rand(1)  # noqa: NPY002
    assert epochs(seed=0) == first, "the batches depend on more than the seed"
    if (
        len(np.unique(first[0])) >= 2 * global_batch_size >= 8
    ):  # Fewer samples can fall in the same order by chance.
        assert not any(epoch in first for epoch in epochs(seed=1)), "two seeds share an epoch"


def check_lean(make: Make, global_batch_size: int) -> None:
    """9. The first batches of an enormous epoch need little memory."""
    steps = MAX_SAMPLES // global_batch_size // 12 * 12
    sampler = make(global_batch_size=global_batch_size, steps_per_epoch=steps)
    tracemalloc.start()
    try:
        assert len(list(islice(sampler, 3))) == 3, "the epoch ended early"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 32e6 + 16 * sampler.size, (
        f"{peak:,} bytes were needed: is the epoch materialised?"
    )


def check_block_size(make: Make, global_batch_size: int) -> None:
    """The number of steps that are computed at once does not change them."""
    expected, sampler = (make(global_batch_size=global_batch_size) for _ in range(2))
    if sampler.max_prefetch is None:  # Otherwise the block is a setting: `update_every`.
        sampler.block_steps = 3
        assert list(sampler) == list(expected), "the batches depend on the block size"


CHECKS = (
    check_exact_shares,
    check_any_number_of_devices,
    check_fair_ranks,
    check_even_coverage,
    check_one_length,
    check_exact_resume,
    check_own_randomness,
    check_lean,
    check_block_size,
)


def check_sampler(make: Make, global_batch_size: int = 12) -> None:
    """Run every check. One that does not apply to the sampler passes."""
    for check in CHECKS:
        check(make, global_batch_size)


def _world_sizes(make: Make, global_batch_size: int) -> list[int]:
    bundles = global_batch_size // make(global_batch_size=global_batch_size).bundle
    return [replicas for replicas in range(2, bundles + 1) if bundles % replicas == 0][:3]


def _stratum_of_samples(sampler: GlobalBatchSampler) -> Ints | None:
    """None unless the sampler has `strata`, and each sample is in exactly one."""
    strata = getattr(sampler, "strata", None)
    if strata is None or not getattr(sampler, "uses_strata", True):
        return None
    members = np.arange(strata.sizes.sum()) if strata.members is None else strata.members
    if not np.array_equal(np.sort(members), np.arange(sampler.size)):
        return None
    stratum: Ints = np.repeat(np.arange(len(strata)), strata.sizes)[members.argsort()]
    return stratum


def _mixes_batches(sampler: GlobalBatchSampler) -> bool:
    """A quota for the epoch, or sources in order, make no promise about single batches."""
    return not isinstance(sampler, ConcatSampler) or (
        sampler.shuffles_batches and not sampler.by_quota
    )

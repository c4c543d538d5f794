"""The guarantees as checks, for this library's samplers and for yours.

Each check takes `make`, which builds the sampler from the common keywords::

    @pytest.mark.parametrize("check", contract.CHECKS)
    def test_my_sampler(check):
        check(partial(MySampler, labels), global_batch_size=12)

A check that does not apply raises `unittest.SkipTest`, with the reason. A sampler with feedback is
given made-up losses throughout.
"""

import io
import math
import pickle
import random
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any
from unittest import SkipTest

import numpy as np
import torch

from lightning_sampling.engine.arrays import Array, Ints
from lightning_sampling.engine.levels import Tree
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Independent
from lightning_sampling.engine.weights import Weighted
from lightning_sampling.errors import MAX_SAMPLES
from lightning_sampling.samplers.adapting import AdaptingSampler
from lightning_sampling.samplers.base import GlobalBatchSampler
from lightning_sampling.samplers.classes import ClassSampler
from lightning_sampling.samplers.concat import ConcatSampler
from lightning_sampling.samplers.planned import PlannedSampler
from lightning_sampling.samplers.stratified import StratifiedSampler

Make = Callable[..., GlobalBatchSampler]

_EPOCHS = 3


def run_ranks(make: Make, global_batch_size: int, replicas: int, epochs: int = _EPOCHS) -> Ints:
    """Every index that a simulated run draws, by epoch, step, rank and place in the batch."""
    options = {"global_batch_size": global_batch_size, "num_replicas": replicas}
    ranks = [make(**options, rank=rank) for rank in range(replicas)]
    return np.array([list(_train(*ranks)) for _ in range(epochs)])


def _train(*ranks: GlobalBatchSampler) -> Iterator[tuple[list[int], ...]]:
    """One pass of all ranks in step, each told of the losses of all."""
    for batches in zip(*ranks, strict=True):
        for sampler in ranks if ranks[0].learners else ():
            sampler.report_losses(np.concatenate(batches) * 7 % 11 / 4)
            is_validated = sampler.wanted_output("validation") and sampler.step == len(sampler)
            if is_validated and isinstance(sampler, ClassSampler | AdaptingSampler):
                labels = getattr(sampler, "classes", None) or vars(sampler)["names"]
                sampler.report_validation(np.arange(len(labels)) % 3 / 2, labels)
        yield batches


def check_exact_shares(make: Make, global_batch_size: int) -> None:
    """1. Whole shares are met in every batch, and running counts stay near their targets."""
    sampler = make(global_batch_size=global_batch_size)
    if not isinstance(sampler, StratifiedSampler) or not _mixes_batches(sampler):
        raise SkipTest("it promises no shares in single batches")
    stratum, strata, bundle = _stratum_of_samples(sampler), len(sampler.strata), sampler.bundle
    error = np.zeros(strata)
    for epoch in range(_EPOCHS):
        for step, (batch,) in enumerate(_train(sampler)):
            target = sampler.plan.shares(epoch, step) * global_batch_size / bundle
            excess = np.bincount(stratum[batch], minlength=strata) / bundle - target
            whole = np.abs(target - target.round()) < 1e-11
            assert np.allclose(excess[whole], 0), "a whole share was missed in a batch"
            error += excess
            if sampler.feedback is None:  # Shares that follow feedback are rounded at random.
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
    stratum = _stratum_of_samples(sampler)
    for replicas in _world_sizes(make, global_batch_size):
        drawn = stratum[run_ranks(make, global_batch_size, replicas, epochs=1)[0]]
        for step in drawn:
            counts = np.array([np.bincount(rank, minlength=stratum.max() + 1) for rank in step])
            assert np.ptp(counts, axis=0).max() <= sampler.bundle, "a rank got more than its part"


def check_even_coverage(make: Make, global_batch_size: int) -> None:
    """4. Use counts within a stratum differ by at most one after every epoch."""
    sampler = make(global_batch_size=global_batch_size)
    stratum = _stratum_of_samples(sampler)
    if isinstance(_stream_of(sampler), Independent):
        raise SkipTest("it draws with replacement")
    if (tree := getattr(sampler, "tree", None)) is not None:
        _check_levels(sampler, tree)
        return
    if sampler.focus:
        _check_none_starves(sampler, stratum)
        return
    passes = getattr(sampler, "repeat", 1)
    uses = np.zeros(sampler.size)
    for _ in range(_EPOCHS):
        now = np.bincount(np.ravel(list(_train(sampler))), minlength=sampler.size) / passes
        uses += now
        for members in (stratum == number for number in np.unique(stratum)):
            assert np.ptp(uses[members]) <= 1, "members of a stratum did not take turns"
            if now[members].sum() <= members.sum() and sampler.feedback is None:
                assert now[members].max() <= 1, "a sample was repeated needlessly"


def _check_none_starves(sampler: GlobalBatchSampler, stratum: Ints) -> None:
    """With `focus`, every member has had its part of the draws that take turns."""
    uses = np.zeros(sampler.size)
    for _ in range(_EPOCHS):
        uses += np.bincount(np.ravel(list(_train(sampler))), minlength=sampler.size)
        for members in (stratum == number for number in np.unique(stratum)):
            turns = uses[members].sum() * (1 - sampler.focus) - 1
            assert uses[members].min() >= turns // members.sum(), "a sample starved"


def _check_levels(sampler: GlobalBatchSampler, tree: Tree) -> None:
    """With `within`, the same holds at each level whose values have equal weights."""
    total = np.zeros(sampler.size)
    for _ in range(_EPOCHS):
        total += np.bincount(np.ravel(list(_train(sampler))), minlength=sampler.size)
        uses: Array = total
        for level, weights in zip(tree.levels[::-1], tree.weights[::-1], strict=True):
            is_even = weights is None and not (uses is total and sampler.focus)
            for parent in np.flatnonzero(level.sizes) if is_even else ():
                assert np.ptp(uses[level.codes == parent]) <= 1, "a level's values took no turns"
            uses = np.bincount(level.codes, uses, len(level))


def check_one_length(make: Make, global_batch_size: int) -> None:
    """5. Every rank takes `len()` full batches, in every epoch."""
    steps = len(make(global_batch_size=global_batch_size))
    for replicas in _world_sizes(make, global_batch_size, least=1):
        shape = run_ranks(make, global_batch_size, replicas).shape
        assert shape == (_EPOCHS, steps, replicas, global_batch_size // replicas), f"got {shape}"


def check_exact_resume(make: Make, global_batch_size: int) -> None:
    """6. A saved state loads with `weights_only=True`, and the same batches follow."""
    sampler = make(global_batch_size=global_batch_size)
    batches, states = [], []
    for _ in range(_EPOCHS):
        for batch in _train(sampler):
            batches.append(batch)
            states.append(io.BytesIO())
            torch.save(sampler.state_dict(), states[-1])
    ends = {len(sampler) - 1, len(sampler)}
    for done in ends | set(range(0, 2 * len(sampler), max(1, len(sampler) // 6))):
        resumed = make(global_batch_size=global_batch_size)
        resumed.load_state_dict(torch.load(io.BytesIO(states[done].getvalue()), weights_only=True))
        following = [*_train(resumed), *_train(resumed)][: len(batches) - done - 1]
        assert following == batches[done + 1 :][: len(following)], f"wrong after step {done + 1}"
        assert len(resumed) == len(sampler), "the length changed"


def check_own_randomness(make: Make, global_batch_size: int) -> None:
    """8. No global generator is read or moved, and neighbouring seeds share no epochs."""

    def global_states() -> list[object]:
        numpy_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
        return [random.getstate(), numpy_state, torch.get_rng_state().tolist()]

    def epochs(seed: int) -> list[list[list[int]]]:
        sampler = make(global_batch_size=global_batch_size, seed=seed)
        return [[sorted(batch) for (batch,) in _train(sampler)] for _ in range(_EPOCHS)]

    before, first = global_states(), epochs(seed=0)
    assert global_states() == before, "a global generator moved"
    random.random(), np.random.random(), torch.rand(1)  # noqa: NPY002
    assert epochs(seed=0) == first, "the batches depend on more than the seed"
    # Fewer samples can fall in the same order by chance.
    if len(np.unique(first[0])) >= 2 * global_batch_size >= 8:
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
    if sampler.learners:
        raise SkipTest("its block is a setting, update_every")
    sampler.block_steps = 3
    assert list(sampler) == list(expected), "the batches depend on the block size"


def check_draws_vary(make: Make, global_batch_size: int) -> None:
    """Every index is a sample's, and the batches are not all the same."""
    size, drawn = (
        make(global_batch_size=global_batch_size).size,
        run_ranks(make, global_batch_size, 1),
    )
    assert 0 <= drawn.min() <= drawn.max() < size, "an index is outside the dataset"
    if size > 2 * global_batch_size:
        assert len(np.unique(drawn)) > global_batch_size, "every batch holds the same few samples"


def check_probabilities(make: Make, global_batch_size: int) -> None:
    """Samples come as often as `draw_probabilities` says, on which loss weights rely."""
    sampler = make(global_batch_size=global_batch_size, steps_per_epoch=600)
    expected, drawn = np.zeros((2, sampler.size))
    for step, (batch,) in enumerate(_train(sampler)):
        expected += sampler.draw_probabilities(step, slice(None)) * global_batch_size
        np.add.at(drawn, batch, _undoing_focus(sampler, step, batch))
    allowed = 5 * np.sqrt(expected * _most_weight(sampler)) + 5 * (expected > 0)
    assert (np.abs(drawn - expected) <= allowed).all(), "a sample's stated probability is wrong"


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
    check_draws_vary,
    check_probabilities,
)


def check_token_budget(make: Make, max_tokens: int) -> None:
    """With `max_tokens`: each rank takes `len()` batches within it, and the shares hold."""
    for replicas in (1, 3):
        ranks = [
            make(max_tokens=max_tokens, num_replicas=replicas, rank=r) for r in range(replicas)
        ]
        sampler, lengths = ranks[0], np.asarray(ranks[0].lengths)
        expected, drawn = np.zeros((2, sampler.size))
        for _ in range(_EPOCHS):
            for step, batches in enumerate(_train(*ranks)):
                sizes = [len(batch) * lengths[batch].max(initial=0) for batch in batches]
                assert 0 < min(sizes) <= max(sizes) <= max_tokens, "a batch is empty or too large"
                expected += sampler.draw_probabilities(step, slice(None)) * sum(map(len, batches))
                np.add.at(
                    drawn, rows := np.concatenate(batches), _undoing_focus(sampler, step, rows)
                )
            assert sampler.step == len(sampler), "the epoch has another length"
        allowed = 3 + 3 * np.sqrt(expected * _most_weight(sampler))
        assert (np.abs(drawn - expected) <= allowed).all(), "shares were missed"


def check_token_resume(make: Make, max_tokens: int) -> None:
    """With `max_tokens`: a resume is exact, and on other ranks it skips and repeats nothing."""

    def ranks_of(replicas: int, state: bytes = b"") -> list[GlobalBatchSampler]:
        ranks = [
            make(max_tokens=max_tokens, num_replicas=replicas, rank=r) for r in range(replicas)
        ]
        for sampler in ranks if state else ():
            sampler.load_state_dict(torch.load(io.BytesIO(state), weights_only=True))
        return ranks

    ranks, steps, states = ranks_of(2), [], []
    for _ in range(_EPOCHS):
        for batches in _train(*ranks):
            steps.append(batches)
            torch.save(ranks[0].state_dict(), file := io.BytesIO())
            states.append(file.getvalue())
    length = len(ranks[0])
    for done in {0, length // 2, length - 1, length}:
        resumed = ranks_of(2, states[done])
        following = [*_train(*resumed), *_train(*resumed)][:length]
        assert following == steps[done + 1 :][: len(following)], f"wrong after step {done + 1}"
        # What was planned already comes first, whatever the number of ranks.
        planned = [*chain(*steps[done + 1 : ranks[0].block_end(done % length, length)])]
        for others in (ranks_of(1, states[done]), ranks_of(3, states[done])):
            batches = tuple(chain(*_train(*others), *_train(*others), *_train(*others)))
            assert list(batches[: len(planned)]) == planned, "batches were skipped or repeated"


TOKEN_CHECKS = (check_token_budget, check_token_resume)
"""For a `make` that has `bucket_by`. They take `max_tokens` in place of a batch size."""


def check_sampler(make: Make, global_batch_size: int = 12) -> None:
    """Run every check, and print those that do not apply to the sampler."""
    for check in CHECKS:
        try:
            check(make, global_batch_size)
        except SkipTest as reason:
            print(f"Skipped {check.__name__}: {reason}.")


def _undoing_focus(sampler: GlobalBatchSampler, step: int, batch: Any) -> Array:
    """1 for each draw, unless focus has changed its chance."""
    indices = np.asarray(batch)
    chances = sampler.draw_probabilities(step, indices)
    return sampler.importance_weights(step, indices) * chances * sampler.size


def _most_weight(sampler: GlobalBatchSampler) -> float:
    """The largest of those weights, by which the variance of a weighted count can grow."""
    return 1 / (1 - sampler.focus)


def _world_sizes(make: Make, global_batch_size: int, least: int = 2) -> list[int]:
    bundles = global_batch_size // make(global_batch_size=global_batch_size).bundle
    if bundles < least:
        raise SkipTest("this batch cannot be split over ranks")
    return [replicas for replicas in range(least, bundles + 1) if bundles % replicas == 0][:3]


def _stratum_of_samples(sampler: GlobalBatchSampler) -> Ints:
    strata: Strata | None = getattr(sampler, "strata", None)
    if strata is None or isinstance(_stream_of(sampler), Weighted):
        raise SkipTest("it does not draw by strata")
    members = np.arange(strata.sizes.sum()) if strata.members is None else strata.members
    if not np.array_equal(np.sort(members), np.arange(sampler.size)):
        raise SkipTest("its strata overlap, or leave samples out")
    return strata.codes


def _mixes_batches(sampler: GlobalBatchSampler) -> bool:
    """A quota for the epoch, or sources in order, make no promise about single batches."""
    return not isinstance(sampler, ConcatSampler) or (
        sampler.shuffles_batches and not sampler.by_quota
    )


def _stream_of(sampler: GlobalBatchSampler) -> object:
    return sampler.plan.stream if isinstance(sampler, PlannedSampler) else None

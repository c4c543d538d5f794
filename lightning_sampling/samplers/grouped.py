"""Batches that each come from one group, after MMDetection."""

from typing import Any, NamedTuple, Unpack

import numpy as np

from lightning_sampling.engine.arrays import Array, Floats, Ints, starts_of
from lightning_sampling.engine.quotas import Quotas
from lightning_sampling.engine.shuffle import permute
from lightning_sampling.engine.strata import Arcs, Strata
from lightning_sampling.labels.finding import find_groups
from lightning_sampling.samplers.base import BatchOptions, GlobalBatchSampler


class GroupDraws(NamedTuple):
    """For each step its group; for each slot, which of that group's draws of the epoch it is."""

    group: Ints
    nth: Ints
    used: Ints
    draws: Ints


class GroupSteps:
    """Gives each step of a sampler's epoch to one group. Groups are padded to whole batches."""

    def __init__(self, sampler: GlobalBatchSampler, draws: Array, pad: bool = True) -> None:
        batches = draws / sampler.global_batch_size
        # A little slack, so that rounding in a sum of floats cannot add or cut a batch.
        padded = np.maximum(np.ceil(batches - 1e-9), draws > 0)
        sampler.set_default_steps(int(padded.sum() if pad else batches.sum() + 1e-9))
        self.probabilities: Floats = padded / padded.sum()
        self._batch, self._steps = sampler.global_batch_size, len(sampler)
        self._quotas = Quotas(padded, len(sampler), sampler.key("groups"))

    def __call__(self, epoch: int, steps: Ints, slots: Ints, key: int) -> GroupDraws:
        before, after = self._quotas.after(np.array([epoch, epoch + 1]))
        counts = after - before
        shuffled = permute(steps, self._steps, key)
        group = counts.cumsum().searchsorted(shuffled, side="right")
        nth = (shuffled - starts_of(counts)[group]) * self._batch + slots
        return GroupDraws(group, nth, before * self._batch, counts * self._batch)


class GroupSampler(GlobalBatchSampler):
    """Every global batch comes from one group, which is padded to whole batches from its members.

    `groups` has a value for each sample, or is a dataset with a `groups` attribute.

    >>> groups = ["wide"] * 3 + ["tall"] * 4
    >>> sorted(len({groups[i] for i in batch}) for batch in GroupSampler(groups, batch_size=2))
    [1, 1, 1, 1]
    """

    shuffles_batches = False  # Its slots are in random order already.

    def __init__(self, groups: Any, **options: Unpack[BatchOptions]) -> None:
        found = find_groups(groups)
        super().__init__(len(found), **options)
        self.strata = Strata.from_codes(found.codes, len(found.classes))
        self._fingerprint = found.fingerprint
        self._steps = GroupSteps(self, self.strata.sizes)

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        group, nth, used, draws = self._steps(epoch, steps, slots, self.key("steps", epoch))
        arcs = Arcs(self.strata, used, draws, self.key("circle"), self.key("arcs", epoch))
        return arcs.pick(group, nth)

    def sample_probabilities(self) -> Floats:
        return self.strata.spread(self._steps.probabilities, self.size)

    def settings(self) -> dict[str, Any]:
        return {"groups": self._fingerprint}

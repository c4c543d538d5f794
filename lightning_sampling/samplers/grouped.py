"""Batches that each come from one group, after MMDetection."""

from typing import Any, Unpack

from lightning_sampling.engine.plans import BatchPlan, GroupedPlan, whole_batches
from lightning_sampling.engine.strata import Strata
from lightning_sampling.engine.streams import Turns
from lightning_sampling.labels.finding import find_groups
from lightning_sampling.samplers.learning import LearningSampler
from lightning_sampling.samplers.options import LearningOptions, with_columns
from lightning_sampling.samplers.planned import groups_cannot_be_packed


class GroupSampler(LearningSampler):
    """Every global batch comes from one group, which is padded to whole batches from its members.

    `groups` has a value for each sample, or is a dataset with a `groups` attribute.

    >>> groups = ["wide"] * 3 + ["tall"] * 4
    >>> sorted(len({groups[i] for i in batch}) for batch in GroupSampler(groups, batch_size=2))
    [1, 1, 1, 1]
    """

    shuffles_batches = False  # Its slots are in random order already.

    def __init__(self, groups: Any, **options: Unpack[LearningOptions]) -> None:
        found = find_groups(groups)
        strata = Strata.from_codes(found.codes, len(found.classes))
        super().__init__(strata, len(found), **with_columns(options, groups))
        if self.budget is not None:
            raise groups_cannot_be_packed()
        self._fingerprint = found.fingerprint
        self._batches_of_group = whole_batches(self.strata.sizes, self.global_batch_size)
        self.set_default_steps(int(self._batches_of_group.sum()))

    def make_plan(self) -> BatchPlan:
        shape = self.epoch_shape()
        return GroupedPlan(Turns(self.strata, shape), shape, self._batches_of_group)

    def settings(self) -> dict[str, Any]:
        return {"groups": self._fingerprint}

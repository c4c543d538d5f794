"""Samplers that are put together from a batch plan and a stream."""

from abc import abstractmethod
from functools import cached_property

from lightning_sampling.engine.arrays import Floats, Ints
from lightning_sampling.engine.plans import BatchPlan
from lightning_sampling.engine.strata import Rows
from lightning_sampling.samplers.base import GlobalBatchSampler


class PlannedSampler(GlobalBatchSampler):
    """A subclass only writes `make_plan`."""

    @abstractmethod
    def make_plan(self) -> BatchPlan: ...

    @cached_property
    def plan(self) -> BatchPlan:
        return self.make_plan()

    def draw(self, epoch: int, steps: Ints, slots: Ints) -> Ints:
        return self.plan.draw(epoch, steps, slots)

    def stratum_probabilities(self) -> Floats:
        return self.plan.shares(self.epoch, self.step)

    def sample_probabilities(self) -> Floats:
        return self.plan.stream.probability(self.stratum_probabilities(), slice(None))

    def draw_probabilities(self, step: int, indices: Rows) -> Floats:
        return self.plan.stream.probability(self.plan.shares(self.epoch, step), indices)

    def _forget_plans(self) -> None:
        super()._forget_plans()
        vars(self).pop("plan", None)

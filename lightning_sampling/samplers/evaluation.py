"""Evaluation batches: every sample once, in order, with no padding."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import Sampler

from lightning_sampling.labels.finding import size_of
from lightning_sampling.samplers.base import check_not_built_early, device_batch_size, resolve_rank


class EvaluationSampler(Sampler[list[int]]):
    """Rank j takes the j-th contiguous block. Ranks take equal step counts wherever they can.

    >>> [list(EvaluationSampler(range(5), batch_size=2, num_replicas=2, rank=r)) for r in (0, 1)]
    [[[0, 1], [2]], [[3], [4]]]
    """

    def __init__(
        self,
        data: Any,
        *,
        batch_size: int | None = None,
        global_batch_size: int | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        self.num_replicas, self.rank = resolve_rank(num_replicas, rank)
        self._assumed_alone = num_replicas is None and self.num_replicas == 1
        self.batch_size = device_batch_size(batch_size, global_batch_size, self.num_replicas)
        each, extra = divmod(size_of(data), self.num_replicas)
        start = self.rank * each + min(self.rank, extra)
        self.block = range(start, start + each + (self.rank < extra))
        self.most_steps = -(-(each + (extra > 0)) // self.batch_size)
        self.fewest_steps = min(self.most_steps, each)
        """Below `most_steps` only with a batch of 1, or with fewer samples than ranks."""

    def __len__(self) -> int:
        return min(self.most_steps, len(self.block))

    def __getitem__(self, step: int) -> list[int]:
        return list(self.rows(step))

    def __iter__(self) -> Iterator[list[int]]:
        return (self[step] for step in range(len(self)))

    def rows(self, step: int) -> range:
        """Full batches, but for leaving a sample for each step still to come."""
        check_not_built_early(self._assumed_alone)
        spare = len(self.block) - len(self)
        start, stop = (min(edge * self.batch_size, spare + edge) for edge in (step, step + 1))
        return self.block[start:stop]

"""Evaluation batches: every sample once, in order, with no padding."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import Sampler

from lightning_sampling.labels.finding import size_of
from lightning_sampling.ranks import Ranks, refuse_accelerate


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
        self._ranks = Ranks.resolve(num_replicas, rank)
        self.num_replicas, self.rank = self._ranks.num_replicas, self._ranks.rank
        self.batch_size = self._ranks.batch_size(batch_size, global_batch_size)
        each, extra = divmod(size_of(data), self.num_replicas)
        start = self.rank * each + min(self.rank, extra)
        self.block = range(start, start + each + (self.rank < extra))
        self.is_uneven = extra > 0
        self.most_steps = -(-(each + (extra > 0)) // self.batch_size)
        self.first_uneven_step = max(self.most_steps - 2, 0)
        """Before this step, every rank has a full batch."""

    def __len__(self) -> int:
        return min(self.most_steps, len(self.block))

    def __getitem__(self, step: int) -> list[int]:
        return list(self.rows(step))

    def __iter__(self) -> Iterator[list[int]]:
        refuse_accelerate()
        return (self[step] for step in range(len(self)))

    def rows(self, step: int) -> range:
        """Full batches, but for leaving a sample for each step still to come."""
        self._ranks.check_still_true()
        spare = len(self.block) - len(self)
        start, stop = (min(edge * self.batch_size, spare + edge) for edge in (step, step + 1))
        return self.block[start:stop]

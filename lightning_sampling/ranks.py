"""Which of the data-parallel processes this one is."""

import sys
from dataclasses import dataclass
from typing import Self

import torch.distributed as dist

from lightning_sampling.errors import SamplingError, exactly_one, whole_number


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def from_rank_zero(value: int, replicas: int) -> int:
    """A collective, if the replicas are exactly the running processes."""
    shared = [value]
    if is_distributed() and dist.get_world_size() == replicas:
        dist.broadcast_object_list(shared)
    return shared[0]


def refuse_accelerate() -> None:
    """For a sampler's methods. Accelerate offers no hook, so only their caller can tell."""
    if sys._getframe(2).f_globals.get("__name__") == "accelerate.data_loader":
        raise SamplingError(
            "Accelerate would shard this sampler a second time, and lose its position. To train, "
            "use SamplingLoader, which needs no prepare() and no skip_first_batches(), and move "
            "each batch to accelerator.device. To evaluate, prepare a plain DataLoader."
        )


@dataclass(frozen=True)
class Ranks:
    """This is rank `rank` of `num_replicas`."""

    num_replicas: int
    rank: int
    assumed_alone: bool

    @classmethod
    def resolve(cls, num_replicas: int | None = None, rank: int | None = None) -> Self:
        """What is not given comes from `torch.distributed`, if it is running."""
        assumed_alone = num_replicas is None and not is_distributed()
        if num_replicas is None:
            num_replicas = 1 if assumed_alone else dist.get_world_size()
        if rank is None and num_replicas != 1 and not is_distributed():
            raise SamplingError(f"num_replicas={num_replicas} needs rank=... as well.")
        if rank is None:
            rank = 0 if num_replicas == 1 else dist.get_rank()
        if whole_number("rank", rank, least=0) >= whole_number("num_replicas", num_replicas):
            raise SamplingError(f"rank={rank} is not valid: use 0 to {num_replicas - 1}.")
        return cls(int(num_replicas), int(rank), assumed_alone)

    def check_still_true(self) -> None:
        if self.assumed_alone and is_distributed() and dist.get_world_size() > 1:
            raise SamplingError(
                "This sampler was built before the processes started, so every rank would get the "
                "same batches. Build it later, use SamplingDataModule, or pass num_replicas and "
                "rank."
            )

    def batch_size(self, batch_size: int | None, global_batch_size: int | None) -> int:
        """The samples that each rank gets in a step."""
        exactly_one(batch_size=batch_size, global_batch_size=global_batch_size)
        if batch_size is not None:
            return whole_number("batch_size", batch_size)
        replicas = self.num_replicas
        each, left = divmod(whole_number("global_batch_size", global_batch_size), replicas)
        if left:
            raise SamplingError(
                f"global_batch_size={global_batch_size} cannot be split over {replicas} devices. "
                f"Use a multiple of {replicas}, such as {(each + 1) * replicas}."
            )
        return each

"""Data-parallel training over several workers. With one worker, each method changes nothing."""

from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


class DistributedContext(NamedTuple):
    rank: int = 0
    world_size: int = 1

    @classmethod
    def current(cls) -> "DistributedContext":
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls()

    def own_rows(self, count: int) -> np.ndarray:
        """This worker's part of `count` rows. Unlike in DistributedSampler, no row is repeated."""
        return np.array_split(np.arange(count), self.world_size)[self.rank]

    def gather(self, values: Tensor) -> Tensor:
        """All the workers' values, concatenated in the order of their ranks."""
        parts = [values] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(parts, values)
        return torch.cat(parts)

    def wrap(self, network: nn.Module) -> nn.Module:
        if self.world_size == 1:
            return network
        return DistributedDataParallel(
            network, broadcast_buffers=False, find_unused_parameters=True
        )

    def broadcast_buffers(self, network: nn.Module) -> None:
        """Each worker's batch norm has seen only its own rows, so all take those of rank 0."""
        if self.world_size > 1:
            for buffer in network.buffers():
                dist.broadcast(buffer, 0)

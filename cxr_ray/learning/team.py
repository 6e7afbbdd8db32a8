"""The workers that share one run. Alone, a worker is a team of one."""

from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn


class Team(NamedTuple):
    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls) -> "Team":
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: np.ndarray) -> np.ndarray:
        """No row is in two shares, and no share is padded."""
        return np.array_split(rows, self.size)[self.rank]

    def gathered(self, values: Tensor) -> Tensor:
        """All the workers' values, in the order of their shares."""
        if self.size == 1:
            return values
        parts = [values] * self.size
        dist.all_gather_object(parts, values)
        return torch.cat(parts)

    def in_step(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the workers."""
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(
            network, broadcast_buffers=False, find_unused_parameters=True
        )

    def agree_on_statistics(self, network: nn.Module) -> None:
        """Batch norm has seen only each worker's share."""
        for buffer in network.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)

"""A training's state after an epoch, as a safetensors file. Nothing is pickled."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
from torch import Tensor

from cxr_ray.learning.schedule import Epoch, best_epoch
from cxr_ray.model_file import read_metadata, with_metadata


@dataclass(frozen=True)
class Checkpoint:
    history: list[Epoch] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer_state: dict[int, dict[str, Tensor]] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        groups = {"weights": self.weights}
        groups |= {str(number): state for number, state in self.optimizer_state.items()}
        if best_epoch(self.history) is not self.history[-1]:
            groups["best"] = self.best_weights
        flat = {f"{group}/{name}": t for group in groups for name, t in groups[group].items()}
        return save_tensors(flat, {"history": self.history})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Checkpoint":
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for path, tensor in safetensors.torch.load(data).items():
            group, name = path.split("/")
            groups[group][name] = tensor
        weights = groups.pop("weights")
        best_weights = groups.pop("best", weights)
        history = [Epoch(*values) for values in read_metadata(data)["history"]]
        return cls(
            history, weights, best_weights, {int(number): groups[number] for number in groups}
        )


def save_tensors(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> bytes:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return with_metadata(safetensors.torch.save(on_cpu), metadata)

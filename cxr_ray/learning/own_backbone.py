"""A user's own network as a backbone. It has the same methods as `TimmBackbone`."""

import torch
from torch import Tensor, nn

from cxr_ray.errors import InputError
from cxr_ray.learning.densenet import DenseNetBackbone
from cxr_ray.learning.weight_files import without_prefix
from cxr_ray.network_options import NetworkOptions
from cxr_ray.own_code import import_own


class OwnBackbone(nn.Module):
    """The network takes normalised images of three channels, and gives maps or one vector."""

    mean = DenseNetBackbone.mean
    std = DenseNetBackbone.std

    def __init__(self, name: str, options: NetworkOptions, size: int) -> None:
        super().__init__()
        try:
            self.body = import_own(name)(**options.arguments or {})
            with torch.no_grad():
                output = self.body.eval()(torch.zeros(1, 3, size, size))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name} fails on an image of 3 × {size} × {size}: {error!r}"
            ) from error
        if not isinstance(output, Tensor) or output.ndim not in (2, 4):
            raise InputError(f"{name} must give images × features, or images × features × H × W")
        self.channels = output.shape[1]

    def forward(self, images_B3HW: Tensor) -> Tensor:
        features = self.body(images_B3HW)
        return features if features.ndim == 4 else features[..., None, None]

    def stage_maps(self, images_B3HW: Tensor, count: int | None) -> list[Tensor]:
        return [self(images_B3HW)]

    def parameters_to_freeze(self, stages: int) -> list[nn.Parameter]:
        return []  # Its stages are unknown.

    def own_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        found = without_prefix(tensors, self.body.state_dict())
        return {f"body.{name}": tensor for name, tensor in found.items()}

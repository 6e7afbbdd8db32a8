"""torchvision's DenseNet, with its weights under the same names, and less copying."""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import DenseNet

SHAPES = {
    "densenet121": {"growth_rate": 32, "block_config": (6, 12, 24, 16), "num_init_features": 64},
    "tiny": {"growth_rate": 8, "block_config": (2, 2), "num_init_features": 16},
}


class DenseBlock(nn.ModuleDict):
    """Each layer's output is joined to the whole so far, and not to every earlier output anew.

    The backward pass then has one sum for a layer, and not one for each pair of layers.
    """

    def forward(self, maps_BDHW: Tensor) -> Tensor:
        only_answers = not (self.training or torch.is_grad_enabled())
        if only_answers and maps_BDHW.is_cpu and maps_BDHW.dtype == torch.float32:
            return self._folded(maps_BDHW)
        for layer in self.values():
            maps_BDHW = torch.cat([maps_BDHW, layer(maps_BDHW)], dim=1)
        return maps_BDHW

    def _folded(self, maps_BDHW: Tensor) -> Tensor:
        """The same maps, in one buffer, with each second batch norm inside the convolution."""
        layers: list[Any] = list(self.values())
        (batch, filled, *side), growth = maps_BDHW.shape, layers[0].conv2.out_channels
        all_BDHW = maps_BDHW.new_empty(batch, *side, filled + growth * len(layers)).movedim(3, 1)
        all_BDHW[:, :filled] = maps_BDHW
        for layer in layers:
            (scale_D11, shift_D11), (scale_E11, shift_E11) = map(
                _affine, (layer.norm1, layer.norm2)
            )
            normed_BDHW = torch.addcmul(shift_D11, all_BDHW[:, :filled], scale_D11).relu_()
            kernel_ED11 = layer.conv1.weight * scale_E11[:, None]
            narrow_BEHW = torch.conv2d(normed_BDHW, kernel_ED11, shift_E11.ravel()).relu_()
            all_BDHW[:, filled : filled + growth] = layer.conv2(narrow_BEHW)
            filled += growth
        return all_BDHW


def _affine(norm: Any) -> tuple[Tensor, Tensor]:
    scale_D = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale_D.view(-1, 1, 1), (norm.bias - norm.running_mean * scale_D).view(-1, 1, 1)


class Transition(nn.ModuleDict):
    """Pools before its 1 × 1 convolution. Both are linear, so that only saves arithmetic."""

    def forward(self, maps_BDHW: Tensor) -> Tensor:
        for name in ("norm", "relu", "pool", "conv"):
            maps_BDHW = self[name](maps_BDHW)
        return maps_BDHW


class DenseFeatures(nn.Sequential):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's

    def __init__(self, architecture: str) -> None:
        super().__init__()
        densenet = DenseNet(**SHAPES[architecture], num_classes=1)
        for name, part in densenet.features.named_children():
            kind = DenseBlock if name.startswith("denseblock") else Transition
            inner = dict(part.named_children())
            self.add_module(name, kind(inner) if inner else part)
        self.width: int = densenet.classifier.in_features

    def forward(self, images_B3HW: Tensor) -> Tensor:
        return torch.relu(super().forward(images_B3HW))

    def early_parameters(self, stages: int) -> list[nn.Parameter]:
        """Of the stem and this many stages, but never of the last."""
        parts = list(self)[: min(4 + 2 * stages, len(self) - 2)]
        return [parameter for part in parts for parameter in part.parameters()]

    @staticmethod
    def own_name(name: str) -> str | None:
        """Of a tensor in a weight file. torchvision's file says `norm.1` for its `norm1`."""
        _, found, inner = name.partition("features.")
        return re.sub(r"(norm|conv)\.([12])", r"\1\2", inner) if found else None

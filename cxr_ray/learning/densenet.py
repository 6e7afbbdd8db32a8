"""torchvision's DenseNet, with its weights under the same names, and less copying."""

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
        for layer in self.values():
            maps_BDHW = torch.cat([maps_BDHW, layer(maps_BDHW)], dim=1)
        return maps_BDHW


class DenseFeatures(nn.Sequential):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's

    def __init__(self, architecture: str) -> None:
        super().__init__()
        densenet = DenseNet(**SHAPES[architecture], num_classes=1)
        for name, part in densenet.features.named_children():
            dense = isinstance(part, nn.ModuleDict)
            self.add_module(name, DenseBlock(dict(part.named_children())) if dense else part)
        self.width: int = densenet.classifier.in_features

    def forward(self, images_B3HW: Tensor) -> Tensor:
        return torch.relu(super().forward(images_B3HW))

    def stem_and_stages(self, stages: int) -> list[nn.Module]:
        """The last dense block is never among them."""
        parts = list(self)
        return parts[: min(4 + 2 * stages, len(parts) - 2)] if stages else []

"""torchvision's DenseNet as a backbone. It has the same weights, but copies less memory."""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import DenseNet

from cxr_ray.learning.weight_files import without_prefix

DENSENETS = {
    "densenet121": {"growth_rate": 32, "block_config": (6, 12, 24, 16), "num_init_features": 64},
    "tiny": {"growth_rate": 8, "block_config": (2, 2), "num_init_features": 16},
}
MODULES_IN_STEM = 4
LAYER_NAMES = ("conv0", "norm", "denseblock", "transition")


class DenseBlock(nn.ModuleDict):
    """Appends each layer's output to one tensor. torchvision joins all outputs anew for each layer.

    The backward pass then has one sum for each layer, and not one for each pair of layers.
    """

    def forward(self, maps_BDHW: Tensor) -> Tensor:
        is_inference = not (self.training or torch.is_grad_enabled())
        if is_inference and maps_BDHW.is_cpu and maps_BDHW.dtype == torch.float32:
            return self._forward_with_folded_norms(maps_BDHW)
        for layer in self.values():
            maps_BDHW = torch.cat([maps_BDHW, layer(maps_BDHW)], dim=1)
        return maps_BDHW

    def _forward_with_folded_norms(self, maps_BDHW: Tensor) -> Tensor:
        """Write into one buffer, and fold each layer's second batch norm into its convolution."""
        layers: list[Any] = list(self.values())
        batch, filled, height, width = maps_BDHW.shape
        growth = layers[0].conv2.out_channels
        channels = filled + growth * len(layers)
        all_BDHW = maps_BDHW.new_empty(batch, height, width, channels).movedim(3, 1)
        all_BDHW[:, :filled] = maps_BDHW
        for layer in layers:
            scale_D11, shift_D11 = _scale_and_shift(layer.norm1)
            normed_BDHW = torch.addcmul(shift_D11, all_BDHW[:, :filled], scale_D11).relu_()
            scale_E11, shift_E11 = _scale_and_shift(layer.norm2)
            kernel_ED11 = layer.conv1.weight * scale_E11[:, None]
            bottleneck_BEHW = torch.conv2d(normed_BDHW, kernel_ED11, shift_E11.ravel()).relu_()
            all_BDHW[:, filled : filled + growth] = layer.conv2(bottleneck_BEHW)
            filled += growth
        return all_BDHW


def _scale_and_shift(batch_norm: Any) -> tuple[Tensor, Tensor]:
    scale_D = batch_norm.weight * (batch_norm.running_var + batch_norm.eps).rsqrt()
    shift_D = batch_norm.bias - batch_norm.running_mean * scale_D
    return scale_D.view(-1, 1, 1), shift_D.view(-1, 1, 1)


class Transition(nn.ModuleDict):
    """Pools before its 1 × 1 convolution. Both are linear, so that only saves arithmetic."""

    def forward(self, maps_BDHW: Tensor) -> Tensor:
        for name in ("norm", "relu", "pool", "conv"):
            maps_BDHW = self[name](maps_BDHW)
        return maps_BDHW


class DenseNetBackbone(nn.Sequential):
    mean = (0.485, 0.456, 0.406)  # ImageNet's
    std = (0.229, 0.224, 0.225)

    def __init__(self, architecture: str) -> None:
        super().__init__()
        densenet = DenseNet(**DENSENETS[architecture], num_classes=1)
        for name, module in densenet.features.named_children():
            if name.startswith("denseblock"):
                module = DenseBlock(dict(module.named_children()))
            elif name.startswith("transition"):
                module = Transition(dict(module.named_children()))
            self.add_module(name, module)
        self.channels: int = densenet.classifier.in_features

    def forward(self, images_B3HW: Tensor) -> Tensor:
        return torch.relu(super().forward(images_B3HW))

    def stage_maps(self, images_B3HW: Tensor, count: int | None) -> list[Tensor]:
        """The output of each dense block. In place of the last, it has what `forward` gives."""
        *modules, last_block, last_norm = self
        stage_maps = []
        maps_BDHW = images_B3HW
        for module in modules:
            maps_BDHW = module(maps_BDHW)
            if isinstance(module, DenseBlock):
                stage_maps.append(maps_BDHW)
            if len(stage_maps) == count:
                return stage_maps
        return [*stage_maps, torch.relu(last_norm(last_block(maps_BDHW)))]

    def leave_stage(self, stage: int, maps_BDHW: Tensor) -> Tensor:
        return self.get_submodule(f"transition{stage}")(maps_BDHW)

    def forward_after_stages(self, stages: int, maps_BDHW: Tensor) -> Tensor:
        for module in list(self)[MODULES_IN_STEM + 2 * stages :]:
            maps_BDHW = module(maps_BDHW)
        return torch.relu(maps_BDHW)

    def parameters_to_freeze(self, stages: int) -> list[nn.Parameter]:
        """Those of the stem and the first `stages` stages. The last stage always trains."""
        modules = list(self)[: min(MODULES_IN_STEM + 2 * stages, len(self) - 2)]
        return [parameter for module in modules for parameter in module.parameters()]

    def own_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A weight file's tensors under our names. torchvision's file says `norm.1` for `norm1`."""
        renamed = {re.sub(r"(norm|conv)\.([12])\.", r"\1\2.", k): x for k, x in tensors.items()}
        found = without_prefix(renamed, self.state_dict())
        return {name: x for name, x in found.items() if name.startswith(LAYER_NAMES)}

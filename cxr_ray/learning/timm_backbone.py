"""Any of timm's networks as a backbone, which turns images into feature maps."""

from inspect import signature
from math import isqrt
from typing import Any

import timm
import torch
from torch import Tensor, nn

from cxr_ray.errors import InputError, closest_match

ANY_SIZE_OPTIONS = {"dynamic_img_size": True, "dynamic_img_pad": True, "strict_img_size": False}


class TimmBackbone(nn.Module):
    body: Any

    def __init__(self, architecture: str) -> None:
        super().__init__()
        name, _, tag = architecture.partition(".")
        if not timm.is_model(name) or (tag and architecture not in timm.list_pretrained(name)):
            known = timm.list_pretrained() if tag else timm.list_models()
            suggestion = closest_match(architecture, known)
            raise InputError(f"timm has no {architecture}; the nearest is {suggestion}")
        with torch.device("meta"):
            accepted = signature(type(timm.create_model(name))).parameters
        options: dict[str, Any] = {k: v for k, v in ANY_SIZE_OPTIONS.items() if k in accepted}
        self.body = timm.create_model(architecture, num_classes=0, **options)
        self.channels: int = self.body.num_features
        self.mean = self.body.pretrained_cfg["mean"]
        self.std = self.body.pretrained_cfg["std"]

    def forward(self, images_B3HW: Tensor) -> Tensor:
        return self._as_maps(self.body.forward_features(images_B3HW))

    def stage_maps(self, images_B3HW: Tensor, count: int | None) -> list[Tensor]:
        """The maps at the end of each stage. In place of the last, it has what `forward` gives."""
        if not hasattr(self.body, "forward_intermediates"):
            return [self(images_B3HW)]
        last, stage_maps = self.body.forward_intermediates(images_B3HW)
        if len({maps.shape for maps in stage_maps}) == 1:  # A transformer's stage is a quarter.
            stage_maps = stage_maps[:: -max(1, len(stage_maps) // 4)][::-1]
        return [*stage_maps[:-1], self._as_maps(last)][:count]

    def _as_maps(self, features: Tensor) -> Tensor:
        if features.ndim == 3:  # A transformer gives its class tokens, and then one for each patch.
            side = isqrt(features.shape[1] - getattr(self.body, "num_prefix_tokens", 0))
            return features[:, -(side**2) :].mT.unflatten(2, (side, side))
        has_channels_last = getattr(self.body, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if has_channels_last else features

    def parameters_to_freeze(self, stages: int) -> list[nn.Parameter]:
        """Those of the stem and the first `stages` stages. The last stage always trains."""
        parts = list(getattr(self.body, "feature_info", []))
        if len({part["reduction"] for part in parts}) == 1:
            frozen = parts[: len(parts) * stages // 4]  # A transformer's stage is a quarter of it.
        else:  # As in DenseNet, the first stage ends at a quarter of the image's side.
            frozen = [part for part in parts[:-1] if part["reduction"] <= 2 ** (stages + 1)]
        count = 0
        for position, (name, _) in enumerate(self.body.named_parameters(), start=1):
            if frozen and name.startswith(f"{frozen[-1]['module']}."):
                count = position
        return list(self.body.parameters())[:count]

    @staticmethod
    def tensor_name(name_in_file: str) -> str | None:
        """Our name for a tensor of a weight file."""
        return f"body.{name_in_file.removeprefix('module.').removeprefix('features.body.')}"

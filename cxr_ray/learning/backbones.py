"""Any of timm's networks, as a maker of feature maps."""

from inspect import signature
from math import isqrt
from typing import Any

import timm
import torch
from torch import Tensor, nn

from cxr_ray.errors import InputError, nearest

ANY_SIZE = {"dynamic_img_size": True, "dynamic_img_pad": True, "strict_img_size": False}


class TimmFeatures(nn.Module):
    body: Any

    def __init__(self, architecture: str) -> None:
        super().__init__()
        name, _, tag = architecture.partition(".")
        if not timm.is_model(name) or (tag and architecture not in timm.list_pretrained(name)):
            known = timm.list_pretrained() if tag else timm.list_models()
            raise InputError(
                f"timm has no {architecture}; the nearest is {nearest(architecture, known)}"
            )
        with torch.device("meta"):
            takes = signature(type(timm.create_model(name))).parameters
        any_size: dict[str, Any] = {key: on for key, on in ANY_SIZE.items() if key in takes}
        self.body = timm.create_model(architecture, num_classes=0, **any_size)
        self.width: int = self.body.num_features
        self.mean, self.std = (self.body.pretrained_cfg[key] for key in ("mean", "std"))

    def forward(self, images_B3HW: Tensor) -> Tensor:
        features: Tensor = self.body.forward_features(images_B3HW)
        if features.ndim == 3:  # a transformer's tokens, of which the first may be no patches
            side = isqrt(features.shape[1] - getattr(self.body, "num_prefix_tokens", 0))
            return features[:, -(side**2) :].mT.unflatten(2, (side, side))
        is_last = getattr(self.body, "output_fmt", "NCHW") == "NHWC"
        return features.permute(0, 3, 1, 2) if is_last else features

    def early_parameters(self, stages: int) -> list[nn.Parameter]:
        """As in DenseNet, the first stage ends at a quarter of the image's side."""
        parts = list(getattr(self.body, "feature_info", []))
        early = [part["module"] for part in parts[:-1] if part["reduction"] <= 2 ** (stages + 1)]
        if (
            len({part["reduction"] for part in parts}) == 1
        ):  # a transformer: a quarter of its blocks
            early = [part["module"] for part in parts[: len(parts) * stages // 4]]
        named = list(self.body.named_parameters())
        ends = [
            n + 1 for n, (name, _) in enumerate(named) if early and name.startswith(f"{early[-1]}.")
        ]
        return [parameter for _, parameter in named[: max(ends, default=0)]]

    @staticmethod
    def own_name(name: str) -> str | None:
        """Of a tensor in a weight file."""
        return f"body.{name.removeprefix('module.').removeprefix('features.body.')}"

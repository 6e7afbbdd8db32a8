"""Any of timm's networks as a backbone, which turns images into feature maps."""

from inspect import signature
from math import isqrt
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cxr_ray.errors import InputError, closest_match
from cxr_ray.learning.foreign_layouts import to_timm_layout
from cxr_ray.learning.weight_files import without_prefix
from cxr_ray.network_options import NetworkOptions

ANY_SIZE_OPTIONS = {"dynamic_img_size": True, "dynamic_img_pad": True, "strict_img_size": False}


def require_known_architecture(architecture: str) -> None:
    name, _, tag = architecture.partition(".")
    if not timm.is_model(name) or (tag and architecture not in timm.list_pretrained(name)):
        known = timm.list_pretrained() if tag else timm.list_models()
        suggestion = closest_match(architecture, known)
        raise InputError(f"timm has no {architecture}; the nearest is {suggestion}")


class TimmBackbone(nn.Module):
    body: Any

    def __init__(self, architecture: str, options: NetworkOptions) -> None:
        super().__init__()
        require_known_architecture(architecture)
        with torch.device("meta"):
            accepted = signature(type(timm.create_model(architecture.partition(".")[0]))).parameters
        arguments: dict[str, Any] = {k: v for k, v in ANY_SIZE_OPTIONS.items() if k in accepted}
        if unknown := sorted((options.arguments or {}).keys() - accepted.keys()):
            raise InputError(f"{architecture} takes no argument {unknown[0]}")
        arguments |= {**(options.arguments or {}), "num_classes": 0}
        self.body = timm.create_model(architecture, **arguments)
        self.has_own_pooling = options.pooling == "own"
        self.channels: int = self.body.num_features
        self.mean = self.body.pretrained_cfg["mean"]
        self.std = self.body.pretrained_cfg["std"]

    def forward(self, images_B3HW: Tensor) -> Tensor:
        return self._last_maps(self.body.forward_features(images_B3HW))

    def stage_maps(self, images_B3HW: Tensor, count: int | None) -> list[Tensor]:
        """The maps at the end of each stage. In place of the last, it has what `forward` gives."""
        if not hasattr(self.body, "forward_intermediates"):
            return [self(images_B3HW)]
        last, stage_maps = self.body.forward_intermediates(images_B3HW)
        if len({maps.shape for maps in stage_maps}) == 1:  # A transformer's stage is a quarter.
            stage_maps = stage_maps[:: -max(1, len(stage_maps) // 4)][::-1]
        return [*stage_maps[:-1], self._last_maps(last)][:count]

    def _last_maps(self, features: Tensor | list[Tensor]) -> Tensor:
        """The last feature maps. Their mean over the image is the embedding."""
        maps_BDHW = (
            self._join_branches(features) if isinstance(features, list) else self._as_maps(features)
        )
        if not self.has_own_pooling:
            return maps_BDHW
        pooled_BD = self.body.forward_head(features, pre_logits=True)
        if pooled_BD.shape[1] != self.channels:
            raise InputError("this network's head changes its width, so it needs `pooling: mean`")
        # The maps keep their pattern, for heat maps and probes, and get the pooled value as mean.
        return maps_BDHW - maps_BDHW.mean(dim=(2, 3), keepdim=True) + pooled_BD[..., None, None]

    def _join_branches(self, branches: list[Tensor]) -> Tensor:
        """CrossViT and CoaT end in several scales. They are joined at the coarsest."""
        *finer, coarsest = map(self._as_maps, branches)
        scaled = [F.interpolate(maps, coarsest.shape[2:], mode="bilinear") for maps in finer]
        if coarsest.shape[1] == self.channels:
            return torch.stack([*scaled, coarsest]).mean(dim=0)
        return torch.cat([*scaled, coarsest], dim=1)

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

    def own_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A weight file's tensors under our names."""
        found = without_prefix(to_timm_layout(tensors, self.body), self.body.state_dict())
        return {f"body.{name}": tensor for name, tensor in found.items()}

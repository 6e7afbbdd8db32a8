"""Converting the tensors of other libraries' transformers to timm's networks."""

import re
from math import isqrt
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.learning.weight_files import without_prefix
from cxr_ray.network_options import DINOV2_TENSOR, EVA_TENSOR

DINOV2_NAMES = {  # the transformers library's name, and timm's
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def to_timm_layout(tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    """Tensors that are in timm's layout already stay as they are."""
    if any(name.endswith(DINOV2_TENSOR) for name in tensors):
        return _from_dinov2(without_prefix(tensors, [DINOV2_TENSOR]), network)
    if any(name.endswith(EVA_TENSOR) for name in tensors):
        from timm.models.eva import checkpoint_filter_fn

        return checkpoint_filter_fn(without_prefix(tensors, [EVA_TENSOR]), network)
    return tensors


def _from_dinov2(tensors: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    converted = {}
    for name, tensor in tensors.items():
        if ".attention.query." in name:  # timm has the three projections as one.
            parts = [tensors[name.replace("query", part)] for part in ("query", "key", "value")]
            tensor = torch.cat(parts)
            name = name.replace("attention.attention.query", "attn.qkv")
        for pattern, replacement in DINOV2_NAMES.items():
            name = re.sub(pattern, replacement, name)
        converted[name] = tensor

    # The two libraries scale the position embeddings differently, so we do it once, as theirs does.
    positions_1PD = converted["pos_embed"].float()
    registers = converted["reg_token"].shape[1] if "reg_token" in converted else 0
    side = isqrt(positions_1PD.shape[1] - 1)
    grid_1DHW = positions_1PD[:, 1:].mT.unflatten(2, (side, side))
    grid_1DHW = F.interpolate(
        grid_1DHW, network.patch_embed.grid_size, mode="bicubic", antialias=bool(registers)
    )
    of_registers_1RD = torch.zeros(1, registers, positions_1PD.shape[2])
    in_order = [positions_1PD[:, :1], of_registers_1RD, grid_1DHW.flatten(2).mT]
    return converted | {"pos_embed": torch.cat(in_order, dim=1)}

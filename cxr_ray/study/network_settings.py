"""The settings of a network and its starting weights."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic.functional_validators import field_validator, model_validator

from cxr_ray.network_options import NetworkOptions
from cxr_ray.own_code import NAME_PATTERN, is_own_code
from cxr_ray.study.setting_types import (
    Names,
    Section,
    as_list,
)

WEIGHT_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pth.tar")
BUILT_IN_NETWORKS = ("densenet121", "tiny")


def _for_each_channel(value: object) -> Any:
    values = as_list(value)
    return list(values) * 3 if len(values) == 1 else values


def _as_literal(value: Any) -> Any:
    """A study file's values arrive as text, and a network's arguments have no declared types."""
    if isinstance(value, dict):
        return {name: _as_literal(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_literal, value))
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value


# One number for all of an image's three channels, or one for each.
Channels = Annotated[tuple[float, float, float], BeforeValidator(_for_each_channel)]


class NetworkSettings(Section):
    architecture: str = Field(default="densenet121", pattern=rf"^(\w+(\.\w+)?|{NAME_PATTERN})$")
    """`densenet121`, any of timm's networks such as `resnet18`, or your own as `module:name`.

    `tiny` with `weights: random` is for a quick test of a set-up.
    """
    weights: str = Field(default="timm/densenet121.tv_in1k", min_length=1)
    """A run folder, a model's name on Hugging Face or in TorchXRayVision, a file, or `random`.

    For one of timm's networks, either setting implies the other. The settings below follow the
    weights, unless you give them.
    """
    mean: Channels | None = None
    """Grey levels go from 0 to 1. This is subtracted from them, as one number or as three."""
    std: Channels | None = None
    """They are then divided by this."""
    pooling: Literal["mean", "own"] | None = None
    """`mean` averages the last feature map. `own` is the network's way, such as a class token."""
    arguments: Annotated[dict[str, Any], BeforeValidator(_as_literal)] | None = None
    """Keyword arguments for timm's network, or for your own."""
    trained_on: Names | None = None
    """The published sets that the weights have seen, such as `[nih, chexpert]`, or your sources'
    names. A figure on one of them is marked as no clean test.
    """

    @field_validator("std")
    @classmethod
    def _check_std(cls, std: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if std and min(std) <= 0:
            raise ValueError("it must be above 0")
        return std

    @model_validator(mode="before")
    @classmethod
    def _complete_timm_names(cls, values: Any) -> Any:
        match values:
            case {"architecture": str(name)} if is_own_code(name):
                return {"weights": "random"} | values
            case {"architecture": str(name)} if name not in BUILT_IN_NETWORKS:
                return {"weights": f"timm/{name}"} | values
            case {"weights": str(name)} if re.match(r"timm/(?!densenet121\b)", name):
                return {"architecture": name.removeprefix("timm/")} | values
        return values

    @property
    def options(self) -> NetworkOptions:
        return NetworkOptions(self.mean, self.std, self.pooling, self.arguments)

    @property
    def starts_at_random(self) -> bool:
        """A user's own network may load weights by itself."""
        return self.weights == "random" and not is_own_code(self.architecture)

    @property
    def is_known_to_work(self) -> bool:
        """Whether it needs no test forward pass: it is the default, or ours with random weights."""
        is_ours = self.architecture in BUILT_IN_NETWORKS
        default = NetworkSettings()
        is_default = (self.architecture, self.weights) == (default.architecture, default.weights)
        return is_default or (is_ours and self.weights == "random")

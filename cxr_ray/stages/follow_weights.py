"""Settling what a study leaves to its weights: architecture, normalisation, pooling and size."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from cxr_ray.errors import InputError
from cxr_ray.finished.models import open_models
from cxr_ray.model_file import is_our_model, is_safetensors, tensor_shapes
from cxr_ray.network_options import DINOV2_TENSOR, EVA_TENSOR
from cxr_ray.own_code import is_own_code
from cxr_ray.storage.paths import file_info
from cxr_ray.study import public_weights
from cxr_ray.study.network_settings import NetworkSettings
from cxr_ray.study.settings import Study
from cxr_ray.study.weights import find_weights, read_config, read_weights

Shapes = Mapping[str, Sequence[int]]
TORCHXRAYVISION_LEVELS = {"mean": 0.5, "std": 1 / 2048}  # These give levels from -1024 to 1024.
MEDICAL_MAE_LEVELS = {"mean": 0.5056, "std": 0.252}
EVA_X_LEVELS = {"mean": 0.49185243, "std": 0.28509309}
EVA_SIZES = {192: "tiny", 384: "small", 768: "base"}  # by the width of a token
DINOV2_HEAD_WIDTH = 64


class Implied(NamedTuple):
    settings: dict[str, Any]  # under `network`
    size: int | None = None


def follow_weights(study: Study) -> Study:
    """Fill in what the weights imply. Whatever the study sets itself stays."""
    study = with_size_of_weights(study)
    networks = {"network": _settled(study.network, "network", study.train.size)}
    if study.embedder:
        networks["embedder"] = _settled(study.embedder, "embedder", study.stored_size)
    return study.model_copy(update=networks)


def with_size_of_weights(study: Study) -> Study:
    size = _implied(study.network, "network").size
    if not size or "size" in study.train.model_fields_set:
        return study
    size = min(size, study.prepare.size or size)
    return study.model_copy(update={"train": study.train.model_copy(update={"size": size})})


def _settled(network: NetworkSettings, setting: str, size: int) -> NetworkSettings:
    implied = dict(_implied(network, setting).settings)
    given = network.model_dump(exclude_defaults=True)
    if is_own_code(name := implied.get("architecture")) and given.get("architecture") != name:
        raise InputError(
            f"{setting}.weights: that model needs the code {name}. To let cxr-ray import it, set "
            f"{setting}.architecture to that."
        )
    if implied.pop("is_built_for_one_size", False):
        implied["arguments"] = implied["arguments"] | {"img_size": size}
    if not (seen := public_weights.sets_seen_by(network.weights)):
        seen = implied.get("trained_on")
    arguments = implied.get("arguments", {}) | given.get("arguments", {})
    return NetworkSettings.model_validate(
        implied | {"trained_on": seen} | given | {"arguments": arguments or None}
    )


def _implied(network: NetworkSettings, setting: str) -> Implied:
    if network.is_known_to_work or network.weights == "random":
        return Implied({})
    if network.weights.startswith("timm/"):
        return Implied(_levels_of_timm_tag(network))
    file = file_info(str(find_weights(network.weights)))
    try:
        return _implied_by_file(network.weights, file.size, file.mtime_ns)
    except InputError as error:
        has_setting = str(error).startswith("network.weights")
        raise InputError(
            error if has_setting else f"{setting}.weights: {network.weights}: {error}"
        ) from None


def _levels_of_timm_tag(network: NetworkSettings) -> dict[str, Any]:
    """`resnet50.tv_in1k` may be normalised otherwise than the default weights of `resnet50`."""
    name = network.weights.removeprefix("timm/")
    if name == network.architecture or not name.startswith(network.architecture.partition(".")[0]):
        return {}
    import timm

    names = {name, network.architecture}
    if not all("." not in x or x in timm.list_pretrained(x.partition(".")[0]) for x in names):
        return {}  # The wrong name is reported when the network is tried.
    own, default = (timm.get_pretrained_cfg(x) for x in (name, network.architecture))
    if not (own and default) or (own.mean, own.std) == (default.mean, default.std):
        return {}
    return {"mean": own.mean, "std": own.std}


@lru_cache
def _implied_by_file(weights: str, *file_stamp: object) -> Implied:
    data = read_weights(weights)
    assert data is not None
    if is_our_model(data):
        (parent,) = open_models([str(find_weights(weights))]).metadata
        settings = {
            "architecture": parent["architecture"],
            "trained_on": parent.get("trained_on", ()),
        }
        return Implied(settings | parent.get("network", {}), parent["size"])
    shapes = _read_shapes(data)
    if _shape(shapes, DINOV2_TENSOR):
        return _of_dinov2(weights, shapes)
    if shape := _shape(shapes, EVA_TENSOR):
        return _of_eva_x(shape[0])
    if _shape(shapes, "features.conv0.weight")[1:2] == [1]:
        seen = public_weights.TORCHXRAYVISION_MODELS["all"][1]  # unless its name says which it is
        return Implied(TORCHXRAYVISION_LEVELS | {"trained_on": seen})
    is_medical_mae = public_weights.name_matches(public_weights.MEDICAL_MAE, weights)
    return Implied(MEDICAL_MAE_LEVELS if is_medical_mae else {})


def _read_shapes(data: bytes) -> Shapes:
    if is_safetensors(data):
        return tensor_shapes(data)
    from cxr_ray.learning.weight_files import read_tensors  # Only a pickle needs PyTorch here.

    return {name: tensor.shape for name, tensor in read_tensors(data).items()}


def _shape(shapes: Shapes, ending: str) -> list[int]:
    return next((list(shape) for name, shape in shapes.items() if name.endswith(ending)), [])


def _of_dinov2(weights: str, shapes: Shapes) -> Implied:
    """RAD-DINO and CXformer have this layout. timm's network takes any of its sizes."""
    if not (hidden := _shape(shapes, "encoder.layer.0.mlp.fc1.weight")):
        raise InputError("DINOv2's giant size is not supported")
    width, _, patch, _ = _shape(shapes, "patch_embeddings.projection.weight")
    config = read_config(weights, "config.json")
    processor = read_config(weights, "preprocessor_config.json")
    arguments = {
        "embed_dim": width,
        "depth": len({m[1] for name in shapes if (m := re.search(r"encoder\.layer\.(\d+)", name))}),
        "num_heads": config.get("num_attention_heads", width // DINOV2_HEAD_WIDTH),
        "mlp_ratio": hidden[0] / width,
        "patch_size": patch,
        "reg_tokens": (_shape(shapes, "embeddings.register_tokens") or [1, 0])[1],
    }
    settings = {
        "architecture": "vit_small_patch14_dinov2",
        "arguments": arguments,
        "is_built_for_one_size": True,
        "pooling": "own",
        "mean": processor.get("image_mean"),
        "std": processor.get("image_std"),
    }
    crop = processor.get("crop_size")
    size = crop.get("height") if isinstance(crop, dict) else crop
    return Implied(settings, size or config.get("image_size"))


def _of_eva_x(width: int) -> Implied:
    if width not in EVA_SIZES:
        raise InputError("it has EVA's layout, but is not EVA-X tiny, small or base")
    settings = {
        "architecture": f"eva02_{EVA_SIZES[width]}_patch14_224",
        "arguments": {"patch_size": 16, "ref_feat_shape": [14, 14]},
        "pooling": "own",
        "trained_on": public_weights.EVA_X_SAW,
    }
    return Implied(settings | EVA_X_LEVELS)

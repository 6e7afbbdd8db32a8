"""A network for grey images, and its pretrained weights."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from cxr_ray.errors import InputError
from cxr_ray.learning.cards import Card
from cxr_ray.learning.densenet import SHAPES, DenseFeatures
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.recipes import Phase

if TYPE_CHECKING:
    from cxr_ray.learning.backbones import TimmFeatures


class Network(nn.Module):
    """Takes grey images with values from 0 to 1, and gives a logit per class."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: str,
        classes: int,
        hardware: Hardware,
        seed: int = 0,
        *,
        hidden: int = 0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.hardware = hardware
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.features = _backbone(architecture)
            self.neck, width = nn.Sequential(), self.features.width
            if hidden:
                self.neck.extend([nn.Dropout(dropout), nn.Linear(width, hidden), nn.ReLU()])
            self.classifier = nn.Linear(hidden or width, classes)
        for name, values in (("mean", self.features.mean), ("std", self.features.std)):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)
        self.to(hardware.device, memory_format=hardware.memory_format)  # type: ignore[call-overload]

    @classmethod
    def of_card(cls, card: Card, hardware: Hardware) -> "Network":
        """In the shape of a finished model, but without its weights."""
        return cls(card["architecture"], len(card["classes"]), hardware, hidden=card["hidden"])

    def freeze(self, phase: Phase) -> None:
        self.features.requires_grad_(phase.trains == "all")
        if phase.frozen_stages:
            for parameter in self.features.early_parameters(phase.frozen_stages):
                parameter.requires_grad_(False)

    def maps(self, images_B1HW: Tensor) -> Tensor:
        images_B3HW = (images_B1HW.to(self.hardware.device) - self.mean) / self.std
        images_B3HW = images_B3HW.contiguous(memory_format=self.hardware.memory_format)
        with self.hardware.autocast():
            maps_BDHW = self.features(images_B3HW)
        return maps_BDHW.float()

    def embed(self, images_B1HW: Tensor) -> Tensor:
        return self.maps(images_B1HW).mean(dim=(2, 3))

    def head(self, embeddings_BD: Tensor) -> Tensor:
        # It stays in float32: bfloat16 logits take so few values that scores would tie.
        return self.classifier(self.neck(embeddings_BD))

    def forward(self, images_B1HW: Tensor) -> Tensor:
        return self.head(self.embed(images_B1HW))


def pretrained(
    architecture: str,
    weights: bytes | None,
    classes: int,
    hardware: Hardware,
    seed: int = 0,
    **head: Any,
) -> Network:
    """A network with a new head on the content of a weight file, or on random features for None."""
    network = Network(architecture, classes, hardware, seed, **head)
    if weights is None:
        return network
    found, own = _tensors(weights, network.features.own_name), network.features.state_dict()
    for name, tensor in own.items():
        if name.endswith("num_batches_tracked"):
            found[name] = tensor
        elif name not in found or found[name].shape != tensor.shape:
            raise InputError(f"these are not {architecture} weights: features.{name} does not fit")
    # A deeper DenseNet has all of a shallower one's names. Other files hold just a head more.
    if architecture in SHAPES and (extra := found.keys() - own.keys()):
        raise InputError(f"these are not {architecture} weights: it has no features.{min(extra)}")
    network.features.load_state_dict({name: found[name] for name in own})
    return network


def _backbone(architecture: str) -> "DenseFeatures | TimmFeatures":
    if architecture in SHAPES:
        return DenseFeatures(architecture)
    from cxr_ray.learning.backbones import TimmFeatures  # timm takes a second to import

    return TimmFeatures(architecture)


def _tensors(weights: bytes, own_name: Callable[[str], str | None]) -> dict[str, Tensor]:
    import safetensors.torch  # here, so that the network and the loop need nothing but PyTorch

    try:
        if weights[8:9] == b"{":  # safetensors: a length of eight bytes, then JSON
            tensors = safetensors.torch.load(weights)
        else:
            tensors = torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True)
        inner: Any = tensors.get("state_dict", tensors)  # as training scripts save them
        return {own: tensor for name, tensor in inner.items() if (own := own_name(name))}
    except Exception as error:
        raise InputError("it is not a whole safetensors file or PyTorch state dict") from error

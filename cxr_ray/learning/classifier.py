"""The network that we train: a backbone with pretrained weights, and a new head."""

import io
from typing import Any

import torch
from torch import Tensor, nn

from cxr_ray.errors import InputError
from cxr_ray.learning.densenet import DENSENETS, DenseNetBackbone
from cxr_ray.learning.hardware import Hardware
from cxr_ray.recipes import Phase


class Classifier(nn.Module):
    """Takes grey images with values from 0 to 1, and gives a logit for each class.

    Its modules `features`, `neck` and `classifier` have the names that stored models use.
    """

    features: Any  # `DenseNetBackbone` or `TimmBackbone`
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: str,
        classes: int,
        hardware: Hardware,
        seed: int = 0,
        hidden: int = 0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.hardware = hardware
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if architecture in DENSENETS:
                self.features = DenseNetBackbone(architecture)
            else:
                from cxr_ray.learning.timm_backbone import TimmBackbone  # timm imports slowly.

                self.features = TimmBackbone(architecture)
            channels = self.features.channels
            self.neck = nn.Sequential()
            if hidden:
                self.neck.extend([nn.Dropout(dropout), nn.Linear(channels, hidden), nn.ReLU()])
            self.classifier = nn.Linear(hidden or channels, classes)
        for name, values in (("mean", self.features.mean), ("std", self.features.std)):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)
        self.to(hardware.device, memory_format=hardware.memory_format)  # type: ignore[call-overload]

    def load_backbone(self, weight_file: bytes | None) -> "Classifier":
        """Take the backbone's weights from the content of a file. With None, they stay random."""
        if weight_file is None:
            return self
        given = {self.features.tensor_name(k): v for k, v in _read_tensors(weight_file).items()}
        needed = self.features.state_dict()
        wrong_file = f"these are not {self.architecture} weights"
        for name, tensor in needed.items():
            if name.endswith("num_batches_tracked"):
                given[name] = tensor
            elif name not in given or given[name].shape != tensor.shape:
                raise InputError(f"{wrong_file}: features.{name} does not fit")
        # A deeper DenseNet has all the names of a shallower one, and would otherwise pass.
        if self.architecture in DENSENETS and (extra := given.keys() - {*needed, None}):
            raise InputError(f"{wrong_file}: it has no features.{min(extra)}")
        self.features.load_state_dict({name: given[name] for name in needed})
        return self

    def freeze_for(self, phase: Phase) -> None:
        self.features.requires_grad_(phase.trains == "all")
        if phase.frozen_stages:
            for parameter in self.features.parameters_to_freeze(phase.frozen_stages):
                parameter.requires_grad_(False)

    def feature_maps(self, images_B1HW: Tensor) -> Tensor:
        images_B3HW = (images_B1HW.to(self.hardware.device) - self.mean) / self.std
        images_B3HW = images_B3HW.contiguous(memory_format=self.hardware.memory_format)
        with self.hardware.autocast():
            return self.features(images_B3HW).float()

    def embed(self, images_B1HW: Tensor) -> Tensor:
        return self.feature_maps(images_B1HW).mean(dim=(2, 3))

    def head(self, embeddings_BD: Tensor) -> Tensor:
        # The head stays in float32, since bfloat16 has so few values that scores would tie.
        return self.classifier(self.neck(embeddings_BD))

    def forward(self, images_B1HW: Tensor) -> Tensor:
        return self.head(self.embed(images_B1HW))


def _read_tensors(weight_file: bytes) -> dict[str, Tensor]:
    import safetensors.torch

    try:
        if weight_file[8:9] == b"{":  # safetensors starts with a length of eight bytes, then JSON.
            return safetensors.torch.load(weight_file)
        saved = torch.load(io.BytesIO(weight_file), map_location="cpu", weights_only=True)
        return dict(saved.get("state_dict", saved))  # Training scripts often nest the tensors.
    except Exception as error:
        raise InputError("it is not a whole safetensors file or PyTorch state dict") from error

"""The network that we train: a backbone with pretrained weights, and a new head."""

from typing import Any

import torch
from torch import Tensor, nn

from cxr_ray.errors import InputError
from cxr_ray.learning.densenet import DENSENETS, DenseNetBackbone
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.own_backbone import OwnBackbone
from cxr_ray.learning.weight_files import read_tensors
from cxr_ray.network_options import DEFAULT_OPTIONS, NetworkOptions
from cxr_ray.own_code import is_own_code
from cxr_ray.recipes import Phase

# A model file has a probe's frozen network under this prefix, beside any fine-tuned one.
PRETRAINED_PREFIX = "pretrained."


class Classifier(nn.Module):
    """Takes grey images with values from 0 to 1, and gives a logit for each class.

    If `shared_stages` is set, it takes the `activations` after that many frozen stages instead.
    Its modules `features`, `neck` and `classifier` have the names that stored models use.
    """

    features: Any  # `DenseNetBackbone`, `TimmBackbone` or `OwnBackbone`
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
        *,
        options: NetworkOptions = DEFAULT_OPTIONS,
        size: int = 224,  # A user's own network is tried at this size.
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.hardware = hardware
        self.shared_stages = 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if architecture in DENSENETS:
                self.features = DenseNetBackbone(architecture)
            elif is_own_code(architecture):
                self.features = OwnBackbone(architecture, options, size)
            else:
                from cxr_ray.learning.timm_backbone import TimmBackbone  # timm imports slowly.

                self.features = TimmBackbone(architecture, options)
            channels = self.features.channels
            self.neck = nn.Sequential()
            if hidden:
                self.neck.extend([nn.Dropout(dropout), nn.Linear(channels, hidden), nn.ReLU()])
            self.classifier = nn.Linear(hidden or channels, classes)
        for name in ("mean", "std"):
            values = getattr(options, name) or getattr(self.features, name)
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)
        self.to(hardware.device, memory_format=hardware.memory_format)  # type: ignore[call-overload]

    def load_backbone(self, weight_file: bytes | None) -> "Classifier":
        """Take the backbone's weights from the content of a file. With None, they stay random."""
        if weight_file is None:
            return self
        tensors = read_tensors(weight_file)
        fine_tuned = {k: v for k, v in tensors.items() if not k.startswith(PRETRAINED_PREFIX)}
        tensors = {k.removeprefix(PRETRAINED_PREFIX): v for k, v in tensors.items()} | fine_tuned
        given = self.features.own_tensors(tensors)
        needed = self.features.state_dict()
        wrong_file = f"these are not {self.architecture} weights"
        for name, tensor in needed.items():
            if (
                name in given
                and tensor.ndim == 4
                and (given[name].shape[1], tensor.shape[1]) == (1, 3)
            ):
                # A third of a grey image's kernel on each of three equal channels gives the same.
                given[name] = given[name].float().expand(-1, 3, -1, -1) / 3
            if name.endswith("num_batches_tracked"):
                given[name] = tensor
            elif name not in given or given[name].shape != tensor.shape:
                raise InputError(f"{wrong_file}: features.{name} does not fit")
        # A deeper DenseNet has all the names of a shallower one, and would otherwise pass.
        if self.architecture in DENSENETS and (extra := given.keys() - needed.keys()):
            raise InputError(f"{wrong_file}: it has no features.{min(extra)}")
        self.features.load_state_dict({name: given[name] for name in needed})
        return self

    def freeze_for(self, phase: Phase) -> None:
        self.features.requires_grad_(phase.trains == "all")
        if phase.frozen_stages:
            for parameter in self.features.parameters_to_freeze(phase.frozen_stages):
                parameter.requires_grad_(False)

    def stage_maps(self, images_B1HW: Tensor, count: int | None = None) -> list[Tensor]:
        """The feature maps at the end of the first `count` stages, or of all the stages."""
        with self.hardware.autocast():
            return self.features.stage_maps(self._normalised(images_B1HW), count)

    def activations(self, stage_maps: list[Tensor]) -> Tensor:
        """What the stage after these takes as its input, in the form that the store keeps."""
        with self.hardware.autocast():
            maps_BDHW = self.features.leave_stage(len(stage_maps), stage_maps[-1])
        return maps_BDHW.permute(0, 2, 3, 1).half()

    def feature_maps(self, inputs: Tensor) -> Tensor:
        with self.hardware.autocast():
            if not self.shared_stages:
                return self.features(self._normalised(inputs)).float()
            maps_BDHW = inputs.permute(0, 3, 1, 2).to(
                self.hardware.device,
                getattr(torch, self.hardware.precision),
                memory_format=self.hardware.memory_format,
            )
            return self.features.forward_after_stages(self.shared_stages, maps_BDHW).float()

    def embed(self, inputs: Tensor) -> Tensor:
        return self.feature_maps(inputs).mean(dim=(2, 3))

    def head(self, embeddings_BD: Tensor) -> Tensor:
        # The head stays in float32, since bfloat16 has so few values that scores would tie.
        return self.classifier(self.neck(embeddings_BD))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.embed(inputs))

    def _normalised(self, images_B1HW: Tensor) -> Tensor:
        images_B3HW = (images_B1HW.to(self.hardware.device) - self.mean) / self.std
        return images_B3HW.contiguous(memory_format=self.hardware.memory_format)

"""The model of one run: a fine-tuned network, a linear probe, or the mean of both."""

import copy
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cxr_ray.learning.classifier import PRETRAINED_PREFIX, Classifier
from cxr_ray.learning.grid import GRID_SIDE, grid_features
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.probe import LinearProbe
from cxr_ray.model_file import ModelMetadata
from cxr_ray.network_options import NetworkOptions

PROBE_PREFIX = "probe."


class ModelInputs(NamedTuple):
    """A batch of images, after all the work that is the same in every model of a study."""

    for_network: Tensor | None  # the images, or the activations after the shared stages
    grid_BGK: Tensor | None


class ModelOutput(NamedTuple):
    logits_BC: Tensor
    embeddings_BD: Tensor  # for the detection of images unlike the training images
    maps_BDHW: Tensor | None  # the fine-tuned network's last feature maps


class Model(nn.Module):
    """A probe comes with the `pretrained` network whose features it reads."""

    def __init__(
        self, network: Classifier | None, probe: LinearProbe | None, pretrained: Classifier | None
    ) -> None:
        super().__init__()
        either = network or pretrained
        assert either
        self.hardware = either.hardware
        self.network = network
        self.probe = probe.to(self.hardware.device) if probe else None
        self.pretrained = pretrained

    @classmethod
    def from_tensors(
        cls,
        tensors: dict[str, Tensor],
        metadata: ModelMetadata,
        hardware: Hardware,
        like: "Model | None" = None,
    ) -> "Model":
        """`like` is another model of the study. The two then share one pretrained network."""
        tensors = dict(tensors)

        def take(prefix: str) -> dict[str, Tensor]:
            names = [name for name in tensors if name.startswith(prefix)]
            return {name.removeprefix(prefix): tensors.pop(name) for name in names}

        new_classifier = partial(
            Classifier,
            metadata["architecture"],
            len(metadata["classes"]),
            hardware,
            options=NetworkOptions(**metadata.get("network", {})),
            size=metadata["size"],
        )
        network = probe = None
        pretrained = like.pretrained if like else None
        if probe_tensors := take(PROBE_PREFIX):
            probe = LinearProbe(**probe_tensors)
        if (pretrained_tensors := take(PRETRAINED_PREFIX)) and not pretrained:
            pretrained = new_classifier()
            pretrained.load_state_dict(pretrained_tensors)
        if tensors:
            network = copy.deepcopy(like.network) if like else None
            network = network or new_classifier(hidden=metadata["hidden"])
            network.load_state_dict(tensors)
            network.shared_stages = metadata.get("shared_stages", 0)
        return cls(network, probe, pretrained)

    def tensors(self) -> dict[str, Tensor]:
        """As a model file names them. The fine-tuned network's have no prefix."""
        return {name.removeprefix("network."): t for name, t in self.state_dict().items()}

    def prepare_inputs(self, images_B1HW: Tensor) -> ModelInputs:
        shared_stages = self.network.shared_stages if self.network else 0
        for_network = images_B1HW if self.network else None
        grid_BGK = None
        if self.pretrained:
            stage_maps = self.pretrained.stage_maps(images_B1HW)
            grid_BGK = grid_features(stage_maps)
            if shared_stages:
                for_network = self.pretrained.activations(stage_maps[:shared_stages])
        elif self.network and shared_stages:
            stage_maps = self.network.stage_maps(images_B1HW, shared_stages)
            for_network = self.network.activations(stage_maps)
        return ModelInputs(for_network, grid_BGK)

    def forward(self, inputs: ModelInputs) -> ModelOutput:
        logits = []
        maps_BDHW = None
        if self.probe:
            assert inputs.grid_BGK is not None
            embeddings_BD = inputs.grid_BGK.mean(dim=1)
            logits.append(self.probe(inputs.grid_BGK))
        if self.network:
            assert inputs.for_network is not None
            maps_BDHW = self.network.feature_maps(inputs.for_network)
            embeddings_BD = maps_BDHW.mean(dim=(2, 3))
            logits.append(self.network.head(embeddings_BD))
        return ModelOutput(torch.stack(logits).mean(dim=0), embeddings_BD, maps_BDHW)

    def embed(self, images_B1HW: Tensor) -> Tensor:
        """The pooled features of the fine-tuned network, or else of the pretrained one."""
        if self.network:
            return self(self.prepare_inputs(images_B1HW)).embeddings_BD
        assert self.pretrained
        return self.pretrained.embed(images_B1HW)

    def heat_maps(self, inputs: ModelInputs, output: ModelOutput) -> Tensor:
        """How much each place raises each class's logit. For a probe alone, that is exact."""
        heat_BCHW = torch.zeros(())
        if self.probe:
            assert inputs.grid_BGK is not None
            # Like Grad-CAM's, this map's mean and not its sum is then the change in the logit.
            by_cell_BCG = self.probe.contributions(inputs.grid_BGK) * GRID_SIDE**2
            heat_BCHW = by_cell_BCG.unflatten(2, (GRID_SIDE, GRID_SIDE))
        if self.network:
            assert output.maps_BDHW is not None
            of_network_BCHW = grad_cam(self.network, output.maps_BDHW)
            if self.probe:
                heat_BCHW = F.interpolate(heat_BCHW, of_network_BCHW.shape[2:], mode="bilinear")
            heat_BCHW = heat_BCHW + of_network_BCHW
        return heat_BCHW.relu()


def grad_cam(network: Classifier, maps_BDHW: Tensor) -> Tensor:
    """For each image and class: the last feature maps, weighted by their gradients."""
    gradients_BCD = torch.func.vmap(torch.func.jacrev(network.head))(maps_BDHW.mean(dim=(2, 3)))
    return torch.einsum("bcd,bdhw->bchw", gradients_BCD.detach(), maps_BDHW)

"""Turns pixels into probabilities, for a fold's test set, `predict`, `evaluate` and `export`."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cxr_ray.learning.calibration import Calibration
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import CRITERIA
from cxr_ray.learning.dataset import Pixels
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.inference import image_batches
from cxr_ray.learning.out_of_distribution import OutOfDistributionDetector
from cxr_ray.model_file import ModelMetadata


class PredictorOutput(NamedTuple):
    """Each field is the mean over the models."""

    scores_NC: np.ndarray
    distance_N: np.ndarray  # above 1 if the image is unlike the training images
    heat_maps_NCHW: np.ndarray  # They have no pixels, unless they were asked for.


class Predictor:
    """An ensemble of trained models. It never changes once it is made, so threads can share it."""

    def __init__(self, networks: Sequence[Classifier], metadata: Sequence[ModelMetadata]) -> None:
        self.networks = tuple(network.eval() for network in networks)
        self.metadata = tuple(metadata)
        self.hardware = networks[0].hardware

    @classmethod
    def load(
        cls, files: Sequence[bytes], metadata: Sequence[ModelMetadata], hardware: Hardware
    ) -> "Predictor":
        first = metadata[0]
        template = Classifier(
            first["architecture"], len(first["classes"]), hardware, 0, first["hidden"]
        )
        networks = [template, *(copy.deepcopy(template) for _ in files[1:])]
        for network, file in zip(networks, files, strict=True):
            network.load_state_dict(safetensors.torch.load(file))
        return cls(networks, metadata)

    def predict(self, pixels: Pixels, heat_maps: bool = False) -> PredictorOutput:
        """`pixels` must hold at least one image."""
        by_batch = []
        for images in image_batches(pixels, self.metadata[0]["size"], self.hardware):
            models = zip(self.networks, self.metadata, strict=True)
            by_model = [
                _predict_batch(network, metadata, images, heat_maps) for network, metadata in models
            ]
            by_batch.append([np.mean(field, axis=0) for field in zip(*by_model, strict=True)])
        return PredictorOutput(*map(np.concatenate, zip(*by_batch, strict=True)))


def grad_cam(network: Classifier, maps_BDHW: Tensor) -> Tensor:
    """A heat map for each image and class: the last feature maps, weighted by their gradients."""
    gradients_BCD = torch.func.vmap(torch.func.jacrev(network.head))(maps_BDHW.mean(dim=(2, 3)))
    return torch.einsum("bcd,bdhw->bchw", gradients_BCD.detach(), maps_BDHW).relu()


@torch.no_grad()
def _predict_batch(
    network: Classifier, metadata: ModelMetadata, images_B1HW: Tensor, heat_maps: bool
) -> PredictorOutput:
    maps_BDHW = network.feature_maps(images_B1HW)
    embeddings_BD = maps_BDHW.mean(dim=(2, 3))
    calibration = Calibration(*metadata["calibration"])
    scores_BC = calibration.probabilities(
        CRITERIA[metadata["task"]], network.head(embeddings_BD).cpu()
    )
    distance_B = torch.zeros(len(scores_BC))
    if metadata["familiar"]:
        distance_B = OutOfDistributionDetector(*metadata["familiar"]).distance(embeddings_BD.cpu())
    heat_BCHW = (
        grad_cam(network, maps_BDHW).cpu() if heat_maps else torch.empty(*scores_BC.shape, 0, 0)
    )
    return PredictorOutput(scores_BC.numpy(), distance_B.numpy(), heat_BCHW.numpy())

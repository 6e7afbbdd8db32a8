"""Turns pixels into probabilities, for a fold's test set, `predict`, `evaluate` and `export`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch

from cxr_ray.learning.calibration import Calibration
from cxr_ray.learning.criteria import CRITERIA
from cxr_ray.learning.dataset import Arrays
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.inference import input_batches
from cxr_ray.learning.model import Model, ModelInputs
from cxr_ray.learning.out_of_distribution import OutOfDistributionDetector
from cxr_ray.model_file import ModelMetadata


class PredictorOutput(NamedTuple):
    """Each field is the mean over the models."""

    scores_NC: np.ndarray
    distance_N: np.ndarray  # above 1 if the image is unlike the training images
    heat_maps_NCHW: np.ndarray  # They have no pixels, unless they were asked for.


class Predictor:
    """An ensemble of trained models. It never changes once it is made, so threads can share it."""

    def __init__(self, models: Sequence[Model], metadata: Sequence[ModelMetadata]) -> None:
        self.models = tuple(model.eval() for model in models)
        self.metadata = tuple(metadata)
        self.hardware = models[0].hardware

    @classmethod
    def load(
        cls, files: Sequence[bytes], metadata: Sequence[ModelMetadata], hardware: Hardware
    ) -> "Predictor":
        models: list[Model] = []
        for file, own_metadata in zip(files, metadata, strict=True):
            tensors = safetensors.torch.load(file)
            like = models[0] if models else None
            models.append(Model.from_tensors(tensors, own_metadata, hardware, like))
        return cls(models, metadata)

    @torch.no_grad()
    def predict(self, pixels: Arrays, heat_maps: bool = False) -> PredictorOutput:
        """`pixels` must hold at least one image."""
        batches = input_batches(pixels, self.metadata[0]["size"], self.hardware)
        return self.predict_from_inputs(map(self.models[0].prepare_inputs, batches), heat_maps)

    @torch.no_grad()
    def embed(self, pixels: Arrays) -> np.ndarray:
        """By the first model alone, since each model has a feature space of its own."""
        batches = input_batches(pixels, self.metadata[0]["size"], self.hardware)
        return torch.cat(list(map(self.models[0].embed, batches))).cpu().numpy()

    @torch.no_grad()
    def predict_from_inputs(
        self, batches: Iterable[ModelInputs], heat_maps: bool = False
    ) -> PredictorOutput:
        """For a study's own images, whose inputs are in the store already."""
        by_batch = []
        for inputs in batches:
            models = zip(self.models, self.metadata, strict=True)
            by_model = [
                _predict_batch(model, metadata, inputs, heat_maps) for model, metadata in models
            ]
            by_batch.append([np.mean(field, axis=0) for field in zip(*by_model, strict=True)])
        return PredictorOutput(*map(np.concatenate, zip(*by_batch, strict=True)))


def _predict_batch(
    model: Model, metadata: ModelMetadata, inputs: ModelInputs, heat_maps: bool
) -> PredictorOutput:
    output = model(inputs)
    calibration = Calibration(*metadata["calibration"])
    scores_BC = calibration.probabilities(CRITERIA[metadata["task"]], output.logits_BC.cpu())
    distance_B = torch.zeros(len(scores_BC))
    if metadata["familiar"]:
        detector = OutOfDistributionDetector(*metadata["familiar"])
        distance_B = detector.distance(output.embeddings_BD.cpu())
    heat_BCHW = torch.empty(*scores_BC.shape, 0, 0)
    if heat_maps:
        heat_BCHW = model.heat_maps(inputs, output).cpu()
    return PredictorOutput(scores_BC.numpy(), distance_B.numpy(), heat_BCHW.numpy())

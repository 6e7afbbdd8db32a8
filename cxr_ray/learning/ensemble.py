"""Finished models, answering together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch

from cxr_ray.learning import inference
from cxr_ray.learning.calibration import Calibration
from cxr_ray.learning.cards import read_card
from cxr_ray.learning.familiarity import Familiar
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.network import Network
from cxr_ray.learning.objectives import OBJECTIVES


class Answer(NamedTuple):
    """Each is the mean over the models."""

    scores_NC: np.ndarray
    distance_N: np.ndarray  # above 1 if unlike the training images
    heat_NCHW: np.ndarray | None


class Ensemble:
    """One network takes each model's weights in turn: building it costs more than an image does."""

    def __init__(self, files: Sequence[bytes], device: str = "auto") -> None:
        self._cards = [read_card(data) for data in files]
        self._weights = [safetensors.torch.load(data) for data in files]
        card = self._cards[0]
        precision = "float32" if card["precision"] == "float32" else "auto"
        self.hardware = Hardware.detect(precision, device)
        self._network = Network.of_card(card, self.hardware)
        self._slots = self._network.state_dict()
        self._held: int | None = None

    def __call__(self, pixels_NHW: np.ndarray, heat: bool = False) -> Answer:
        answers = [self.of_model(n, pixels_NHW, heat) for n in range(len(self._cards))]
        scores, distances, maps = zip(*answers, strict=True)
        return Answer(np.mean(scores, 0), np.mean(distances, 0), np.mean(maps, 0) if heat else None)

    def of_model(self, number: int, pixels_NHW: np.ndarray, heat: bool) -> Answer:
        network, card = self._network, self._cards[number]
        if self._held != number:
            for name, slot in self._slots.items():
                slot.copy_(self._weights[number][name])
            self._held = number
        maps_NDHW = inference.feature_maps(network, pixels_NHW, card["size"]).clone()
        embeddings_ND = maps_NDHW.mean(dim=(2, 3))
        logits_NC = inference.logits_from(network, embeddings_ND)
        scores_NC = Calibration(*card["calibration"]).scores(OBJECTIVES[card["task"]], logits_NC)
        distance_N = torch.zeros(len(pixels_NHW))
        if card["familiar"]:
            distance_N = Familiar(*card["familiar"]).distance(embeddings_ND)
        heat_NCHW = inference.grad_cam(network, maps_NDHW).numpy() if heat else None
        return Answer(scores_NC.numpy(), distance_N.numpy(), heat_NCHW)

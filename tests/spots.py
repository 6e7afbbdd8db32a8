"""A task that a tiny network learns in a second."""

import numpy as np
import torch

from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import Multilabel, Targets
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import Training
from cxr_ray.recipes import RECIPES

CPU = Hardware(torch.device("cpu"), "float32")


def spots(seed, count, side=32):
    """Noise, with a bright square somewhere in class 1."""
    rng = np.random.default_rng(seed)
    pixels, primary = rng.integers(120, size=(count, 32, 32), dtype=np.uint8), np.arange(count) % 2
    for image, (top, left) in zip(pixels[1::2], rng.integers(4, 20, (count, 2)), strict=False):
        image[top : top + 8, left : left + 8] = 255
    pixels = pixels.repeat(side // 32, 1).repeat(side // 32, 2)
    return Dataset(
        pixels, Targets(torch.tensor(np.eye(2, dtype=np.int8)[primary]), torch.tensor(primary))
    )


def training(recipe="fast", epochs=3, rate=0.01, hardware=CPU, **changes):
    head = {"hidden": RECIPES[recipe].hidden, "dropout": RECIPES[recipe].dropout}
    return Training(
        **{
            "network": Classifier("tiny", 2, hardware, **head),
            "recipe": RECIPES[recipe].adjusted(epochs=epochs, learning_rate=rate, batch_size=8),
            "criterion": Multilabel(),
            "train": spots(0, 65),  # one over a multiple of the batch size
            "val": spots(1, 16),
            "size": 32,
            "seed": 0,
        }
        | changes
    )

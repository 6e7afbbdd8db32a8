"""The images of one role, with their labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cxr_ray.learning.inference import Pixels
from cxr_ray.learning.objectives import Objective


@dataclass(frozen=True)
class Examples:
    pixels: Pixels
    labels_NC: Tensor  # 1, 0, or -1 for unknown
    primary_N: Tensor  # the class that an image counts for in a multi-class task
    weights_NC: Tensor | None = None  # in the training loss
    sources_N: Tensor | None = None  # integers, for the validation loss


def prevalence(labels_NC: Tensor, weights_NC: Tensor | None = None) -> Tensor:
    """Each class's share of positives among its known labels, kept away from 0 and 1."""
    positive_C, known_C = (
        (mask_NC if weights_NC is None else mask_NC * weights_NC).sum(dim=0)
        for mask_NC in (labels_NC == 1, labels_NC >= 0)
    )
    return (positive_C + 0.5) / (known_C + 1)


def unweighting(objective: Objective, train: Examples) -> Tensor:
    """Weights teach a network another prevalence. Added to its logits, this takes that back."""
    if train.weights_NC is None:
        return torch.zeros(train.labels_NC.shape[1])
    targets_NC = objective.targets(train.labels_NC, train.primary_N)
    natural_C, taught_C = prevalence(targets_NC), prevalence(targets_NC, train.weights_NC)
    return objective.logits_of(natural_C) - objective.logits_of(taught_C)

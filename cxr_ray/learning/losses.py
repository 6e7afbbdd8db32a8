"""Losses for rare findings. Each takes logits and labels of 1 and 0, and gives a loss for each."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.own_code import import_own

Loss = Callable[[Tensor, Tensor], Tensor]
FOCAL_GAMMA = 2
ASYMMETRIC_GAMMA = 4  # for negatives. Positives are not weighted down.
ASYMMETRIC_MARGIN = 0.05  # A negative with a lower probability costs nothing.


def cross_entropy(logits_NC: Tensor, labels_NC: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits_NC, labels_NC, reduction="none")


def focal(logits_NC: Tensor, labels_NC: Tensor) -> Tensor:
    """Lin et al. (2017), without their class weight: labels that are already learned count less."""
    errors_NC = (labels_NC - logits_NC.sigmoid()).abs()
    return errors_NC**FOCAL_GAMMA * cross_entropy(logits_NC, labels_NC)


def asymmetric(logits_NC: Tensor, labels_NC: Tensor) -> Tensor:
    """Ridnik et al. (2021): only easy negatives count less."""
    shifted_NC = (logits_NC.sigmoid() - ASYMMETRIC_MARGIN).clamp(min=0)
    of_negatives_NC = -(shifted_NC**ASYMMETRIC_GAMMA) * torch.log1p(-shifted_NC)
    return torch.where(labels_NC == 1, -F.logsigmoid(logits_NC), of_negatives_NC)


def find_loss(name: str) -> Loss:
    return {"focal": focal, "asymmetric": asymmetric}.get(name) or import_own(name)

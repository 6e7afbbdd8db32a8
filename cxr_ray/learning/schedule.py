"""A phase's learning rate and image size over time, and when the phase stops."""

import math
from typing import NamedTuple

from cxr_ray.recipes import Phase, Recipe

WARMUP_FRACTION = 0.25  # the share of a one-cycle phase in which the rate rises
STRIDE = 32  # DenseNet's. A size that is no multiple of it wastes the edge of the feature maps.
MIN_SIZE = 64
COST_WITH_BACKWARD_PASS = 3  # relative to a forward pass alone


class Epoch(NamedTuple):
    phase: int
    size: int
    train_loss: float
    val_loss: float
    seconds: float


def learning_rate(phase: Phase, epochs_done: float) -> float:
    if not phase.one_cycle:
        return phase.learning_rate
    share = epochs_done / phase.epochs
    if share < WARMUP_FRACTION:
        return phase.learning_rate * share / WARMUP_FRACTION
    angle = math.pi * (share - WARMUP_FRACTION) / (1 - WARMUP_FRACTION)
    return phase.learning_rate * (1 + math.cos(angle)) / 2


def image_size(phase: Phase, epochs_done: int, full_size: int) -> int:
    """Images grow evenly, and have their full size for the last quarter of the phase."""
    growing_epochs = phase.epochs - math.ceil(phase.epochs / 4)
    if phase.first_scale == 1 or epochs_done >= growing_epochs:
        return full_size
    scale = phase.first_scale + (1 - phase.first_scale) * epochs_done / growing_epochs
    return min(full_size, max(MIN_SIZE, int(scale * full_size / STRIDE) * STRIDE))


def best_epoch(history: list[Epoch]) -> Epoch:
    """The epoch with the lowest validation loss. If several have it, the last of them."""
    return min(reversed(history), key=lambda epoch: epoch.val_loss)


def phase_is_over(phase: Phase, phase_number: int, history: list[Epoch]) -> bool:
    epochs = [epoch for epoch in history if epoch.phase == phase_number]
    if not epochs:
        return False
    since_best = len(epochs) - 1 - epochs.index(best_epoch(epochs))
    return len(epochs) >= phase.epochs or since_best >= (phase.patience or math.inf)


def share_done(recipe: Recipe, full_size: int, epochs_done: float) -> float:
    """The fraction of all the compute done so far. Small images or a frozen network cost less."""
    costs = []
    for phase in recipe.phases:
        per_pixel = COST_WITH_BACKWARD_PASS if phase.trains == "all" else 1
        costs += [per_pixel * image_size(phase, n, full_size) ** 2 for n in range(phase.epochs)]
    fractions_done = [min(max(epochs_done - epoch, 0), 1) for epoch in range(len(costs))]
    return sum(cost * done for cost, done in zip(costs, fractions_done, strict=True)) / sum(costs)

"""What a phase does when: learning rate, image size, and when it stops."""

import math
from typing import NamedTuple

from cxr_ray.learning.recipes import Phase, Recipe

WARM_UP = 0.25  # share of a one-cycle phase in which the rate rises
STRIDE = 32  # DenseNet's; any other size wastes the edge of its feature maps
SMALLEST_SIZE = 64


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
    if share < WARM_UP:
        return phase.learning_rate * share / WARM_UP
    return phase.learning_rate * (1 + math.cos(math.pi * (share - WARM_UP) / (1 - WARM_UP))) / 2


def image_size(phase: Phase, epochs_done: int, full_size: int) -> int:
    """Sizes grow evenly, and reach the full one for the last quarter of the phase."""
    growing = phase.epochs - math.ceil(phase.epochs / 4)
    if phase.first_scale == 1 or epochs_done >= growing:
        return full_size
    scale = phase.first_scale + (1 - phase.first_scale) * epochs_done / growing
    return min(full_size, max(SMALLEST_SIZE, int(scale * full_size / STRIDE) * STRIDE))


def best_epoch(history: list[Epoch]) -> Epoch:
    """Of equals, the last."""
    return min(reversed(history), key=lambda epoch: epoch.val_loss)


def is_over(phase: Phase, number: int, history: list[Epoch]) -> bool:
    epochs = [epoch for epoch in history if epoch.phase == number]
    if len(epochs) >= phase.epochs:
        return True
    if not epochs or phase.patience is None:
        return False
    return len(epochs) - 1 - epochs.index(best_epoch(epochs)) >= phase.patience


def share_done(recipe: Recipe, full_size: int, epochs_done: float) -> float:
    """Progress by arithmetic, in which small images and a frozen backbone count for less."""
    costs = [
        image_size(phase, epoch, full_size) ** 2 * (3 if phase.trains == "all" else 1)
        for phase in recipe.phases
        for epoch in range(phase.epochs)
    ]
    return sum(cost * min(max(epochs_done - n, 0), 1) for n, cost in enumerate(costs)) / sum(costs)

"""A linear probe: a classifier on a frozen network's grid features, fitted without epochs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cxr_ray.learning.criteria import Criterion, prevalence, prior_correction
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.grid import GRID_SIDE
from cxr_ray.learning.ridge import RidgeSolutions, fit_ridge
from cxr_ray.learning.validation import validation_loss

DEFAULT_PENALTY = 10.0
PENALTIES = (DEFAULT_PENALTY, 3.0, 30.0, 1.0, 0.3)  # In a tie, the earlier one wins.
SCALES = [2 ** (power / 4) for power in range(-8, 17)]
# Without this prior, a few validation images that are all ranked right would get the highest scale.
LOG_SCALE_PRIOR_SD = 0.7
SHIFTING_STEPS = 10  # for each scale, starting from the last scale's shift
# The prevalence that a probe should predict is the validation images', with this many more
# positives at the training images' rate. So a rare class follows the training images.
PRIOR_POSITIVES = 5


class ProbeSettings(NamedTuple):
    penalty: float = DEFAULT_PENALTY
    scale: float = 1.0  # A penalty shrinks the logits, and this factor makes up for it.
    shift_C: Tensor | float = 0.0  # Scaled logits need this to predict the right prevalence.


class LinearProbe(nn.Module):
    """Takes the K grid features of each of G cells, and gives a logit for each class."""

    mean: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, mean: Tensor, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def contributions(self, grid_BGK: Tensor) -> Tensor:
        """What each cell adds to each class's logit, compared with the mean training image."""
        return torch.einsum("bgk,gkc->bcg", grid_BGK - self.mean, self.weight)

    def forward(self, grid_BGK: Tensor) -> Tensor:
        return self.contributions(grid_BGK).sum(dim=2) + self.bias


def fit_probe(
    criterion: Criterion, train: Dataset, settings: ProbeSettings, device: torch.device
) -> LinearProbe:
    return _ProbeFits(criterion, train, [settings.penalty], device).probe(0, settings)


def choose_probe(
    criterion: Criterion, train: Dataset, val: Dataset, device: torch.device
) -> tuple[LinearProbe, ProbeSettings]:
    """The probe whose settings give the lowest validation loss."""
    fits = _ProbeFits(criterion, train, PENALTIES, device)
    prior_logits_C = fits.prior_logits_C + prior_correction(criterion, train.targets)
    labels_NC = criterion.expected_labels(val.targets)
    is_known_NC = labels_NC >= 0
    training_prevalence_C = prevalence(criterion.expected_labels(train.targets))
    prior_count_C = PRIOR_POSITIVES / training_prevalence_C
    counts_C = is_known_NC.sum(dim=0) + prior_count_C
    wanted_C = ((labels_NC == 1).sum(dim=0) + PRIOR_POSITIVES) / counts_C
    is_known_NC |= ~is_known_NC.any(dim=0)  # A class without labels is matched on all the images.

    term_count = criterion.term_count(val.targets.labels_NC).item()

    def best_scale(changes_NC: Tensor) -> tuple[float, Tensor]:
        shift_C = torch.zeros_like(prior_logits_C)
        tried = []
        for scale in SCALES:
            logits_NC = prior_logits_C + scale * changes_NC
            for _ in range(SHIFTING_STEPS):
                scores_NC = criterion.to_probabilities(logits_NC + shift_C) * is_known_NC
                mean_C = (scores_NC.sum(dim=0) / is_known_NC.sum(dim=0)).clamp(1e-6, 1 - 1e-6)
                shift_C = shift_C + criterion.to_logits(wanted_C) - criterion.to_logits(mean_C)
            loss = term_count * criterion.loss(logits_NC + shift_C, val.targets).item()
            tried.append((loss + (math.log(scale) / LOG_SCALE_PRIOR_SD) ** 2 / 2, scale, shift_C))
        return min(tried)[1:]

    candidates = []
    for number, changes_NC in enumerate(fits.ridge.predict(val.inputs).cpu()):
        scale, shift_C = best_scale(changes_NC)
        loss = validation_loss(criterion, prior_logits_C + scale * changes_NC + shift_C, val)
        candidates.append((loss, number, ProbeSettings(PENALTIES[number], scale, shift_C)))
    _, number, settings = min(candidates)
    if criterion.is_exclusive:
        # The likeliest class is the decision. Like a network, a probe that learned from a balanced
        # selection must keep that balance, or it would miss the rare classes.
        to_training_C = criterion.to_logits(training_prevalence_C) - criterion.to_logits(wanted_C)
        settings = settings._replace(shift_C=settings.shift_C + to_training_C)
    return fits.probe(number, settings), settings


class _ProbeFits:
    """Ridge regression predicts how far each image's logit lies from that of the prevalence.

    This is the first Newton step of a logistic regression. Further steps would each need a new
    factorisation for every class.
    """

    def __init__(
        self, criterion: Criterion, train: Dataset, penalties: Sequence[float], device: torch.device
    ) -> None:
        labels_NC, _, loss_weights_NC = train.targets
        expected_NC = criterion.expected_labels(train.targets)
        is_positive_NC = expected_NC == 1
        # As in the loss, neither an unknown label nor an image's second finding is a negative.
        weights_NC = (is_positive_NC | (labels_NC == 0)).float()
        if loss_weights_NC is not None:
            weights_NC *= loss_weights_NC
        prevalence_C = prevalence(expected_NC, loss_weights_NC).requires_grad_()
        prior_logits_C = criterion.to_logits(prevalence_C)
        (slopes_C,) = torch.autograd.grad(prior_logits_C.sum(), prevalence_C)
        known_mean_C = (weights_NC * is_positive_NC).sum(dim=0) / weights_NC.sum(dim=0).clamp(1e-9)
        targets_NC = slopes_C * (is_positive_NC.float() - known_mean_C)
        self.prior_logits_C = prior_logits_C.detach()
        self.ridge: RidgeSolutions = fit_ridge(
            train.inputs, targets_NC.to(device), weights_NC.to(device), penalties
        )

    def probe(self, penalty_number: int, settings: ProbeSettings) -> LinearProbe:
        mean_F, weights_PFC, bias_PC = (tensor.cpu() for tensor in self.ridge)
        by_cell = (GRID_SIDE**2, -1)
        return LinearProbe(
            mean_F.unflatten(0, by_cell),
            settings.scale * weights_PFC[penalty_number].unflatten(0, by_cell),
            settings.scale * bias_PC[penalty_number] + self.prior_logits_C + settings.shift_C,
        )

"""Calibrating a network's logits on the validation images."""

from typing import NamedTuple

import torch
from torch import Tensor

from cxr_ray.learning.criteria import Criterion, Targets

# Calibration is regularised toward the identity, so a class with few positives keeps its raw
# scores. These are the standard deviations of that prior.
LOG_SLOPE_PRIOR_SD = 0.5
OFFSET_PRIOR_SD = 1.0
WIDENING_FOR_OTHER_LOSSES = 4


class Calibration(NamedTuple):
    """A positive slope and an offset on each class's logit, or one of each for all classes."""

    slopes: tuple[float, ...] = (1.0,)
    offsets: tuple[float, ...] = (0.0,)

    def probabilities(self, criterion: Criterion, logits_NC: Tensor) -> Tensor:
        # In float32, the probabilities of a confident model would all round to 1.
        slopes_C = torch.tensor(self.slopes, dtype=torch.float64)
        offsets_C = torch.tensor(self.offsets, dtype=torch.float64)
        return criterion.to_probabilities(logits_NC.double() * slopes_C + offsets_C)


def calibrate(
    criterion: Criterion,
    logits_NC: Tensor,
    val: Targets,
    correction_C: Tensor,
    has_own_scale: bool = False,
) -> Calibration:
    """Platt's scaling for each finding, or one temperature for exclusive classes.

    `correction_C` is a fixed offset, from `prior_correction`. `has_own_scale` is for a loss other
    than cross-entropy, whose logits are not meant as log odds.
    """
    logits_NC = logits_NC.double().clone()
    classes = logits_NC.shape[1]
    offsets_C = torch.zeros(classes, dtype=torch.float64, requires_grad=not criterion.is_exclusive)
    slope_count = 1 if criterion.is_exclusive else classes
    log_slopes = torch.zeros(slope_count, dtype=torch.float64, requires_grad=True)
    if criterion.is_exclusive:
        # Unknown labels count as negative here. The loss would otherwise detach their logits, and
        # the temperature, which scales all logits, would get a wrong gradient.
        val = val._replace(labels_NC=val.labels_NC.clamp(min=0))
    term_count = criterion.term_count(val.labels_NC)
    widening = WIDENING_FOR_OTHER_LOSSES if has_own_scale else 1
    parameters = [values for values in (log_slopes, offsets_C) if values.requires_grad]
    optimizer = torch.optim.LBFGS(parameters, max_iter=100, line_search_fn="strong_wolfe")

    def negative_log_posterior() -> Tensor:
        optimizer.zero_grad()
        scaled_NC = logits_NC * log_slopes.exp() + offsets_C + correction_C
        penalty = (log_slopes / LOG_SLOPE_PRIOR_SD).square().sum()
        penalty = penalty + (offsets_C / OFFSET_PRIOR_SD).square().sum()
        total = term_count * criterion.loss(scaled_NC, val) + penalty / 2 / widening**2
        total.backward()
        return total

    optimizer.step(negative_log_posterior)
    return Calibration(tuple(log_slopes.exp().tolist()), tuple((offsets_C + correction_C).tolist()))

"""From logits to probabilities that hold on the validation images."""

from typing import NamedTuple

import torch
from torch import Tensor

from cxr_ray.learning.examples import Examples
from cxr_ray.learning.objectives import Objective

# Standard deviations of a prior at "no change", which rules where a class has few positives.
LOG_SLOPE_PRIOR, OFFSET_PRIOR = 0.5, 1.0


class Calibration(NamedTuple):
    """A positive slope and an offset on each class's logit, or one of each for all."""

    slopes: tuple[float, ...] = (1.0,)
    offsets: tuple[float, ...] = (0.0,)

    def scores(self, objective: Objective, logits_NC: Tensor) -> Tensor:
        # In float32, the scores of a confident model would all round to 1.
        slopes_C, offsets_C = (torch.tensor(values, dtype=torch.float64) for values in self)
        return objective.scores(logits_NC.double() * slopes_C + offsets_C)


def calibrate(
    objective: Objective, logits_NC: Tensor, val: Examples, unweighting_C: Tensor
) -> Calibration:
    """Platt's scaling for each finding, or one temperature for exclusive classes."""
    logits_NC, classes = logits_NC.double().clone(), logits_NC.shape[1]
    log_slopes = torch.zeros(1 if objective.exclusive else classes, dtype=torch.float64)
    offsets_C = torch.zeros(classes, dtype=torch.float64)
    fitted = [log_slopes] if objective.exclusive else [log_slopes, offsets_C]
    # A temperature acts on unknown classes too, so here they must give a gradient.
    labels_NC = val.labels_NC.clamp(min=0) if objective.exclusive else val.labels_NC
    terms = objective.terms(labels_NC)
    optimizer = torch.optim.LBFGS(
        [values.requires_grad_() for values in fitted], max_iter=100, line_search_fn="strong_wolfe"
    )

    def cost() -> Tensor:
        optimizer.zero_grad()
        scaled_NC = logits_NC * log_slopes.exp() + offsets_C + unweighting_C
        prior = (log_slopes / LOG_SLOPE_PRIOR).square().sum() + (
            offsets_C / OFFSET_PRIOR
        ).square().sum()
        total = terms * objective.loss(scaled_NC, labels_NC, val.primary_N) + prior / 2
        total.backward()
        return total

    optimizer.step(cost)
    return Calibration(
        tuple(log_slopes.exp().tolist()), tuple((offsets_C + unweighting_C).tolist())
    )

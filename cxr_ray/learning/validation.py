"""The loss that picks a run's best epoch, in which recognising the source earns nothing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.learning.examples import Examples
from cxr_ray.learning.objectives import Objective

FITTING_STEPS = 100
EPSILON = 1e-9


def validation_loss(objective: Objective, logits_NC: Tensor, val: Examples) -> float:
    """With several sources, each first gets the offsets that suit it best.

    Whatever the network adds to a whole source's logits is then without effect. If no source has
    both labels of any class, that leaves nothing: the loss is 0, and no epoch is better.
    """
    if has_several_sources(val):
        targets_NC, member_SN = objective.targets(val.labels_NC, val.primary_N), _members(val)
        positives_SC, negatives_SC = (member_SN @ (targets_NC == n).double() for n in (1, 0))
        if not (positives_SC * negatives_SC).any():
            return 0.0
        logits_NC = _with_offsets(objective, logits_NC.double(), val)
    return objective.loss(logits_NC, val.labels_NC, val.primary_N).item()


def has_several_sources(val: Examples) -> bool:
    return val.sources_N is not None and len(val.sources_N.unique()) > 1


def _with_offsets(objective: Objective, logits_NC: Tensor, val: Examples) -> Tensor:
    """Shift each source's logits until it expects as many positives as it has."""
    targets_NC, member_SN = objective.targets(val.labels_NC, val.primary_N), _members(val)
    known_NC = targets_NC >= 0
    counts_SC = (member_SN @ known_NC.double()).clamp(min=1)

    def mean_logits(values_NC: Tensor) -> Tensor:
        shares_SC = member_SN @ (values_NC * known_NC) / counts_SC
        return objective.logits_of(shares_SC.clamp(EPSILON, 1 - EPSILON))

    observed_SC = mean_logits((targets_NC == 1).double())
    for _ in range(FITTING_STEPS):
        logits_NC = logits_NC + member_SN.T @ (
            observed_SC - mean_logits(objective.scores(logits_NC))
        )
    return logits_NC


def _members(val: Examples) -> Tensor:
    return F.one_hot(torch.unique(val.sources_N, return_inverse=True)[1]).T.double()

"""The loss that picks a run's best epoch. Recognising an image's site earns nothing in it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.learning.criteria import Criterion
from cxr_ray.learning.dataset import Dataset

FITTING_STEPS = 100
EPSILON = 1e-9


def validation_loss(criterion: Criterion, logits_NC: Tensor, val: Dataset) -> float:
    """With several sites, each site's logits first get the offsets that suit it best.

    Whatever the network adds to all the logits of a site then has no effect. If no site has both
    labels of any class, nothing is left to judge by: the loss is 0, and no epoch is better.
    """
    if not val.has_several_sites():
        return criterion.loss(logits_NC, val.targets).item()
    labels_NC = criterion.expected_labels(val.targets)
    in_site_SN = F.one_hot(torch.unique(val.sites_N, return_inverse=True)[1]).T.double()
    positives_SC = in_site_SN @ (labels_NC == 1).double()
    negatives_SC = in_site_SN @ (labels_NC == 0).double()
    if not (positives_SC * negatives_SC).any():
        return 0.0

    def share_as_logits(sums_SC: Tensor) -> Tensor:
        shares_SC = sums_SC / (positives_SC + negatives_SC).clamp(min=1)
        return criterion.to_logits(shares_SC.clamp(EPSILON, 1 - EPSILON))

    # Each site's logits are shifted until they expect as many positives as the site has.
    observed_SC = share_as_logits(positives_SC)
    logits_NC = logits_NC.double()
    for _ in range(FITTING_STEPS):
        expected_SC = in_site_SN @ (criterion.to_probabilities(logits_NC) * (labels_NC >= 0))
        logits_NC = logits_NC + in_site_SN.T @ (observed_SC - share_as_logits(expected_SC))
    return criterion.loss(logits_NC, val.targets).item()

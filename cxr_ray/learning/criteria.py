"""The loss and the probabilities of the two kinds of task. Labels are 1, 0, or -1 for unknown."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cxr_ray.errors import InputError
from cxr_ray.learning.losses import Loss


class Targets(NamedTuple):
    labels_NC: Tensor
    primary_class_N: Tensor  # the class that an image counts for in a multi-class task
    weights_NC: Tensor | None = None


class Multilabel:
    """A sigmoid for each finding."""

    is_exclusive = False

    def loss(self, logits_NC: Tensor, targets: Targets) -> Tensor:
        """The mean binary cross-entropy over the known labels."""
        known_NC = (targets.labels_NC >= 0).to(logits_NC)
        weights_NC = known_NC if targets.weights_NC is None else known_NC * targets.weights_NC
        positive_NC = (targets.labels_NC == 1).to(logits_NC)
        total = F.binary_cross_entropy_with_logits(
            logits_NC, positive_NC, weights_NC, reduction="sum"
        )
        return total / known_NC.sum().clamp(min=1)

    def term_count(self, labels_NC: Tensor) -> Tensor:
        """How many terms the loss is the mean of."""
        return (labels_NC >= 0).sum()

    def expected_labels(self, targets: Targets) -> Tensor:
        """The labels that the probabilities should match."""
        return targets.labels_NC

    def to_probabilities(self, logits_NC: Tensor) -> Tensor:
        return logits_NC.sigmoid()

    def to_logits(self, probabilities_C: Tensor) -> Tensor:
        return probabilities_C.logit()


class MultilabelWithLoss(Multilabel):
    """For `train.loss`. Unknown labels and weights are handled here, and not by that function."""

    def __init__(self, loss: Loss) -> None:
        self._loss = loss

    def loss(self, logits_NC: Tensor, targets: Targets) -> Tensor:
        known_NC = targets.labels_NC >= 0
        losses_NC = self._loss(logits_NC, (targets.labels_NC == 1).to(logits_NC))
        if getattr(losses_NC, "shape", None) != logits_NC.shape:
            raise InputError(
                "train.loss must return a loss for each image and class, not their mean"
            )
        weights_NC = known_NC if targets.weights_NC is None else known_NC * targets.weights_NC
        return (losses_NC * weights_NC).sum() / known_NC.sum().clamp(min=1)


class Multiclass:
    """A softmax over the classes. It has the same methods as `Multilabel`."""

    is_exclusive = True

    def loss(self, logits_NC: Tensor, targets: Targets) -> Tensor:
        """Cross-entropy for the primary class, which pushes down only the known negatives.

        An image's other findings are left out of the softmax. An unknown class stays in it without
        a gradient, or else an image with no known negative would have nothing to rise above.
        """
        labels_NC, primary_class_N, weights_NC = targets
        other_findings_NC = (labels_NC == 1).scatter(1, primary_class_N.unsqueeze(1), False)
        logits_NC = torch.where(labels_NC < 0, logits_NC.detach(), logits_NC)
        logits_NC = logits_NC.masked_fill(other_findings_NC, -torch.inf)
        losses_N = F.cross_entropy(logits_NC, primary_class_N, reduction="none")
        return (losses_N if weights_NC is None else losses_N * weights_NC[:, 0]).mean()

    def term_count(self, labels_NC: Tensor) -> Tensor:
        return torch.tensor(len(labels_NC))

    def expected_labels(self, targets: Targets) -> Tensor:
        return F.one_hot(targets.primary_class_N, targets.labels_NC.shape[1])

    def to_probabilities(self, logits_NC: Tensor) -> Tensor:
        return logits_NC.softmax(dim=1)

    def to_logits(self, probabilities_C: Tensor) -> Tensor:
        return probabilities_C.log()


Criterion = Multilabel | Multiclass
CRITERIA: dict[str, Criterion] = {"multilabel": Multilabel(), "multiclass": Multiclass()}


def prevalence(labels_NC: Tensor, weights_NC: Tensor | None = None) -> Tensor:
    """Each class's share of positives among its known labels, kept away from 0 and 1."""
    weights = 1 if weights_NC is None else weights_NC
    positives_C = ((labels_NC == 1) * weights).sum(dim=0)
    return (positives_C + 0.5) / (((labels_NC >= 0) * weights).sum(dim=0) + 1)


def prior_correction(criterion: Criterion, train: Targets) -> Tensor:
    """Loss weights teach a network another prevalence. Adding this to its logits undoes that."""
    if train.weights_NC is None:
        return torch.zeros(train.labels_NC.shape[1])
    labels_NC = criterion.expected_labels(train)
    natural_C = criterion.to_logits(prevalence(labels_NC))
    return natural_C - criterion.to_logits(prevalence(labels_NC, train.weights_NC))

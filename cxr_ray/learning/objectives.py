"""Losses and scores of the two kinds of task. Labels are 1, 0, or -1 for unknown."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor


class Objective(Protocol):
    exclusive: bool  # an image has one class

    def loss(
        self,
        logits_BC: Tensor,
        labels_BC: Tensor,
        primary_B: Tensor,
        weights_BC: Tensor | None = None,
    ) -> Tensor: ...

    def terms(self, labels_BC: Tensor) -> Tensor:
        """How many terms the loss is the mean of."""

    def targets(self, labels_BC: Tensor, primary_B: Tensor) -> Tensor:
        """The labels that the scores should match."""

    def scores(self, logits_BC: Tensor) -> Tensor: ...

    def logits_of(self, probabilities_C: Tensor) -> Tensor: ...


class Multilabel:
    exclusive = False

    def loss(
        self,
        logits_BC: Tensor,
        labels_BC: Tensor,
        primary_B: Tensor,
        weights_BC: Tensor | None = None,
    ) -> Tensor:
        known_BC = (labels_BC >= 0).to(logits_BC)
        total = F.binary_cross_entropy_with_logits(
            logits_BC,
            (labels_BC == 1).to(logits_BC),
            weight=known_BC if weights_BC is None else known_BC * weights_BC,
            reduction="sum",
        )
        return total / known_BC.sum().clamp(min=1)

    def terms(self, labels_BC: Tensor) -> Tensor:
        return (labels_BC >= 0).sum()

    def targets(self, labels_BC: Tensor, primary_B: Tensor) -> Tensor:
        return labels_BC

    def scores(self, logits_BC: Tensor) -> Tensor:
        return logits_BC.sigmoid()

    def logits_of(self, probabilities_C: Tensor) -> Tensor:
        return probabilities_C.logit()


class Multiclass:
    exclusive = True

    def loss(
        self,
        logits_BC: Tensor,
        labels_BC: Tensor,
        primary_B: Tensor,
        weights_BC: Tensor | None = None,
    ) -> Tensor:
        """Cross-entropy for the primary class that pushes down only the known negatives.

        A second finding leaves the softmax. An unknown class stays in it without a gradient:
        if it left too, an image with no known negative would have nothing to rise above.
        """
        second_BC = (labels_BC == 1).scatter(1, primary_B.unsqueeze(1), False)
        logits_BC = torch.where(labels_BC < 0, logits_BC.detach(), logits_BC)
        logits_BC = logits_BC.masked_fill(second_BC, -torch.inf)
        losses_B = F.cross_entropy(logits_BC, primary_B, reduction="none")
        return (losses_B if weights_BC is None else losses_B * weights_BC[:, 0]).mean()

    def terms(self, labels_BC: Tensor) -> Tensor:
        return torch.tensor(len(labels_BC))

    def targets(self, labels_BC: Tensor, primary_B: Tensor) -> Tensor:
        return F.one_hot(primary_B, labels_BC.shape[1])

    def scores(self, logits_BC: Tensor) -> Tensor:
        return logits_BC.softmax(dim=1)

    def logits_of(self, probabilities_C: Tensor) -> Tensor:
        return probabilities_C.log()


OBJECTIVES: dict[str, Objective] = {"multilabel": Multilabel(), "multiclass": Multiclass()}

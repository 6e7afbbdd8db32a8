"""How far an image lies from those that a network was trained on, as that network sees it."""

from typing import NamedTuple

import torch
from torch import Tensor

SAMPLE = 128  # training images that are enough for a mean and a spread
USUAL, MARGIN = 0.95, 1.25  # the limit is this many times the distance that this share stays within


class Familiar(NamedTuple):
    centre: list[float]
    spread: list[float]  # scaled, so that the limit is at 1

    @classmethod
    def of(cls, train_ND: Tensor, val_ND: Tensor) -> "Familiar":
        roots_ND = _roots(train_ND)
        spread_D = roots_ND.std(dim=0, correction=0)
        spread_D += spread_D.mean() + 1e-6  # a feature that hardly varies must not decide alone
        unscaled = cls(roots_ND.mean(dim=0).tolist(), spread_D.tolist())
        limit = MARGIN * max(unscaled.distance(x).quantile(USUAL) for x in (train_ND, val_ND))
        return unscaled._replace(spread=(spread_D * limit).tolist())

    def distance(self, embeddings_ND: Tensor) -> Tensor:
        """Above 1, an image is unlike the training images."""
        centre_D, spread_D = map(torch.tensor, self)
        return ((_roots(embeddings_ND) - centre_D) / spread_D).square().mean(dim=1).sqrt()


def _roots(values: Tensor) -> Tensor:
    return values.abs().sqrt() * values.sign()

"""How far an image's embedding lies from those of the images that the network was trained on."""

from typing import NamedTuple

import torch
from torch import Tensor

TRAINING_SAMPLE_SIZE = 128  # enough for a mean and a standard deviation
# The limit is 1.25 times the distance within which 95% of the training or validation images lie.
QUANTILE = 0.95
MARGIN = 1.25


class OutOfDistributionDetector(NamedTuple):
    mean: list[float]
    scale: list[float]  # each feature's standard deviation, times the limit

    @classmethod
    def fit(cls, train_ND: Tensor, val_ND: Tensor) -> "OutOfDistributionDetector":
        features_ND = _signed_sqrt(train_ND)
        scale_D = features_ND.std(dim=0, correction=0)
        scale_D += scale_D.mean() + 1e-6  # A feature that hardly varies must not decide alone.
        unscaled = cls(features_ND.mean(dim=0).tolist(), scale_D.tolist())
        limit = MARGIN * max(unscaled.distance(x).quantile(QUANTILE) for x in (train_ND, val_ND))
        return cls(unscaled.mean, (scale_D * limit).tolist())

    def distance(self, embeddings_ND: Tensor) -> Tensor:
        """An image with a distance above 1 is unlike the training images."""
        deviations_ND = _signed_sqrt(embeddings_ND) - torch.tensor(self.mean)
        return (deviations_ND / torch.tensor(self.scale)).square().mean(dim=1).sqrt()


def _signed_sqrt(values: Tensor) -> Tensor:
    return values.abs().sqrt() * values.sign()

"""Weighted ridge regression in closed form, in time that grows linearly with the images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cxr_ray.learning.dataset import Arrays

ROWS_PER_CHUNK = 2048
MIN_RELATIVE_DEVIATION = 1e-3  # Standardising must not blow up a feature that hardly varies.


class RidgeSolutions(NamedTuple):
    """Under each of P penalties, `(x - mean) @ weights + bias` predicts the targets."""

    mean_F: Tensor
    weights_PFC: Tensor
    bias_PC: Tensor

    def predict(self, features: Arrays) -> Tensor:
        chunks = _chunks(features, np.arange(len(features)), self.mean_F.device)
        parts = [(chunk_BF - self.mean_F) @ self.weights_PFC for _, chunk_BF in chunks]
        return torch.cat(parts, dim=1) + self.bias_PC[:, None]


def fit_ridge(
    features: Arrays, targets_NC: Tensor, weights_NC: Tensor, penalties: Sequence[float]
) -> RidgeSolutions:
    """It runs on the targets' device. The weight 0 leaves an image out of a class's fit."""
    design = _StandardisedFeatures(features, targets_NC.device)
    solve = _solve_dual if len(features) <= len(design.mean_F) else _solve_primal
    solutions_PFC = solve(design, targets_NC, weights_NC, penalties)
    weights_PFC = solutions_PFC[:, :-1] / design.scale_F[:, None]
    return RidgeSolutions(design.mean_F, weights_PFC, solutions_PFC[:, -1])


class _StandardisedFeatures:
    """Rows have a length of about 1, so a penalty means the same for any number of features."""

    def __init__(self, features: Arrays, device: torch.device) -> None:
        self._features = features
        self._device = device
        self.all_rows = np.arange(len(features))
        sum_F = square_sum_F = torch.zeros((), dtype=torch.float64, device=device)
        for rows, chunk_BF in _chunks(features, self.all_rows, device):
            chunk_mean_F = chunk_BF.mean(dim=0)
            spread_F = (chunk_BF - chunk_mean_F).square_().sum(dim=0)
            sum_F = sum_F + len(rows) * chunk_mean_F.double()
            square_sum_F = square_sum_F + spread_F + len(rows) * chunk_mean_F.double() ** 2
        mean_F = sum_F / len(features)
        deviation_F = (square_sum_F / len(features) - mean_F**2).clamp(min=0).sqrt()
        deviation_F += MIN_RELATIVE_DEVIATION * deviation_F.mean() + 1e-12
        self.mean_F = mean_F.float()
        self.scale_F = deviation_F.float() * len(mean_F) ** 0.5

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Each row ends in a constant 1, for the bias."""
        for part, chunk_BF in _chunks(self._features, rows, self._device):
            chunk_BF = (chunk_BF - self.mean_F).div_(self.scale_F)
            yield part, torch.cat([chunk_BF, chunk_BF.new_ones(len(part), 1)], dim=1)

    def add_gram_matrix(self, gram_FF: Tensor, weights_N: Tensor) -> Tensor:
        for rows, chunk_BF in self.chunks(np.flatnonzero(weights_N.cpu().numpy())):
            gram_FF.addmm_(chunk_BF.T, chunk_BF * weights_N[rows, None])
        return gram_FF


def _solve_dual(
    design: _StandardisedFeatures,
    targets_NC: Tensor,
    weights_NC: Tensor,
    penalties: Sequence[float],
) -> Tensor:
    """With fewer images than features, the system has an equation for each image."""
    design_NF = torch.cat([chunk_BF for _, chunk_BF in design.chunks(design.all_rows)])
    kernel_NN = design_NF @ design_NF.T
    duals_PNC = targets_NC.new_zeros(len(penalties), *targets_NC.shape)
    for weights_N, in_group_C in _classes_with_equal_weights(weights_NC):
        roots_N1 = weights_N.sqrt()[:, None]
        system_NN = roots_N1 * kernel_NN * roots_N1.T
        solved_PNC = _solve(system_NN, roots_N1 * targets_NC[:, in_group_C], penalties)
        duals_PNC[..., in_group_C] = roots_N1 * solved_PNC
    return design_NF.T @ duals_PNC


def _solve_primal(
    design: _StandardisedFeatures,
    targets_NC: Tensor,
    weights_NC: Tensor,
    penalties: Sequence[float],
) -> Tensor:
    """With more images, it has an equation for each feature, and the images are read in chunks."""
    width = len(design.mean_F) + 1
    products_FC = targets_NC.new_zeros(width, targets_NC.shape[1])
    for rows, chunk_BF in design.chunks(design.all_rows):
        products_FC.addmm_(chunk_BF.T, weights_NC[rows] * targets_NC[rows])
    ones_N = targets_NC.new_ones(len(targets_NC))
    gram_FF = design.add_gram_matrix(targets_NC.new_zeros(width, width), ones_N)
    solutions_PFC = targets_NC.new_zeros(len(penalties), *products_FC.shape)
    for weights_N, in_group_C in _classes_with_equal_weights(weights_NC):
        # Most images have the same weight, so only the others must be read again.
        usual_weight = weights_N.mode().values
        system_FF = design.add_gram_matrix(usual_weight * gram_FF, weights_N - usual_weight)
        solutions_PFC[..., in_group_C] = _solve(system_FF, products_FC[:, in_group_C], penalties)
    return solutions_PFC


def _classes_with_equal_weights(weights_NC: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Such classes share one system of equations. Yields their weights, and a mask of them."""
    distinct_NG, groups_C = torch.unique(weights_NC, dim=1, return_inverse=True)
    for group, weights_N in enumerate(distinct_NG.T):
        yield weights_N, groups_C == group


def _solve(system_EE: Tensor, right_side_EC: Tensor, penalties: Sequence[float]) -> Tensor:
    diagonal_E = system_EE.diagonal().clone()
    solutions = []
    for penalty in penalties:
        system_EE.diagonal().copy_(diagonal_E + penalty)
        solutions.append(torch.cholesky_solve(right_side_EC, torch.linalg.cholesky(system_EE)))
    return torch.stack(solutions)


def _chunks(
    features: Arrays, rows: np.ndarray, device: torch.device
) -> Iterator[tuple[np.ndarray, Tensor]]:
    for start in range(0, len(rows), ROWS_PER_CHUNK):
        part = rows[start : start + ROWS_PER_CHUNK]
        yield part, torch.from_numpy(features[part]).flatten(1).to(device)

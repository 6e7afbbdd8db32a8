"""The baselines that VarPEDIS is compared with. Each returns the numbers of `count` rows."""

import numpy as np

from cxr_ray.cohort.similarity import inner_products, normalised


def random(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(embeddings_ND))[:count]


def k_center(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Start with a random row, and keep adding the row that is furthest from all those picked."""
    unit_ND = normalised(embeddings_ND)
    picked = [int(rng.integers(len(unit_ND)))]
    closest_N = np.full(len(unit_ND), -np.inf)  # the highest similarity to any picked row
    while len(picked) < count:
        closest_N = np.maximum(closest_N, inner_products(unit_ND, unit_ND[picked[-1]]))
        closest_N[picked[-1]] = np.inf
        picked.append(int(closest_N.argmin()))
    return np.array(picked)


def herding(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Keep adding the row that brings the mean of those picked closest to the mean of all."""
    unit_ND = normalised(embeddings_ND)
    mean_D = unit_ND.mean(axis=0, dtype=np.float64)
    residual_D = mean_D.copy()
    picked = np.empty(count, dtype=int)
    for number in range(count):
        gains_N = inner_products(unit_ND, residual_D)
        gains_N[picked[:number]] = -np.inf
        picked[number] = gains_N.argmax()
        residual_D += mean_D - unit_ND[picked[number]]
    return picked


BASELINES = {"random": random, "kcenter": k_center, "herding": herding}

"""The field's ways to pick a number of rows, for VarPEDIS to be measured against."""

from collections.abc import Callable

import numpy as np

from cxr_ray.cohort.chosen import Selection
from cxr_ray.cohort.similarity import inner_products, unit
from cxr_ray.study.settings import Select

Picker = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


def at_budget(pick: Picker) -> Callable[[np.ndarray, Select, np.random.Generator], Selection]:
    def select(embeddings_ND: np.ndarray, rule: Select, rng: np.random.Generator) -> Selection:
        result = Selection.of_nothing(len(embeddings_ND))
        whole = len(embeddings_ND) <= max(rule.kept_whole, rule.per_class)
        result.selected_N[slice(None) if whole else pick(embeddings_ND, rule.per_class, rng)] = True
        return result

    return select


def random(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(embeddings_ND))[:count]


def k_center(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """From a random row on, always the one that is furthest from all those picked."""
    unit_ND, picked = unit(embeddings_ND), [int(rng.integers(len(embeddings_ND)))]
    nearest_N = np.full(len(unit_ND), -np.inf)
    while len(picked) < count:
        nearest_N = np.maximum(nearest_N, inner_products(unit_ND, unit_ND[picked[-1]]))
        nearest_N[picked[-1]] = np.inf
        picked.append(int(nearest_N.argmin()))
    return np.array(picked)


def herding(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Always the row that brings the mean of those picked closest to the mean of all."""
    unit_ND, picked = unit(embeddings_ND), np.empty(count, dtype=int)
    mean_D = unit_ND.mean(axis=0, dtype=np.float64)
    lacking_D = mean_D.copy()
    for number in range(count):
        gains_N = inner_products(unit_ND, lacking_D)
        gains_N[picked[:number]] = -np.inf
        picked[number] = gains_N.argmax()
        lacking_D += mean_D - unit_ND[picked[number]]
    return picked

"""The selection methods, class by class and each at the same budget."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cxr_ray.cohort import baselines
from cxr_ray.cohort.chosen import Selection
from cxr_ray.cohort.cohort import rarest_finding
from cxr_ray.cohort.varpedis import select_in_class
from cxr_ray.study.settings import Select

Method = Callable[[np.ndarray, Select, np.random.Generator], Selection]
METHODS: dict[str, Method] = {
    "random": baselines.at_budget(baselines.random),
    "varpedis": select_in_class,
    "kcenter": baselines.at_budget(baselines.k_center),
    "herding": baselines.at_budget(baselines.herding),
}


def select_by_class(
    embeddings_ND: np.ndarray,
    classes_N: np.ndarray,
    candidates_N: np.ndarray,
    rule: Select,
    rng: np.random.Generator,
) -> Selection:
    """Select among the candidates. The other rows' embeddings are never read."""
    result = Selection.of_nothing(len(classes_N))
    for name in np.unique(classes_N[candidates_N]):
        rows = np.flatnonzero(candidates_N & (classes_N == name))
        for whole, part in zip(
            result, METHODS[rule.method](embeddings_ND[rows], rule, rng), strict=True
        ):
            whole[rows] = part
    return result


def varpedis(embeddings: ArrayLike, labels: ArrayLike, *, seed: int = 0, **rule: Any) -> np.ndarray:
    """Select a varied subset of any data, and return its row numbers in ascending order.

    `embeddings` has a row per item. `labels` has a class per item, or a row of 0 and 1 per item,
    which then counts for its rarest class. The other keywords are a study's `select` settings,
    such as `threshold`, `buckets` and `budget`.
    """
    settings = Select(method="varpedis", **rule)
    embeddings_ND, classes_N = np.ascontiguousarray(embeddings, np.float32), np.asarray(labels)
    if (
        embeddings_ND.ndim != 2
        or classes_N.ndim not in (1, 2)
        or len(classes_N) != len(embeddings_ND)
    ):
        raise ValueError(
            f"expected a row of embeddings per label, got shapes {embeddings_ND.shape} and "
            f"{classes_N.shape}"
        )
    if not np.isfinite(embeddings_ND).all():
        raise ValueError("the embeddings hold NaN or infinity")
    if classes_N.ndim == 2:
        classes_N = rarest_finding(classes_N) if classes_N.shape[1] > 1 else classes_N[:, 0]
    codes_N, _ = pd.factorize(classes_N, sort=True)
    if (codes_N < 0).any():
        raise ValueError(f"row {codes_N.argmin()} has no label")

    # Rows go in the order of their content, so that the order in which they came cannot matter.
    order = np.argsort(embeddings_ND.view(f"V{4 * embeddings_ND.shape[1]}").ravel(), kind="stable")
    everything_N, rng = np.ones(len(order), dtype=bool), np.random.default_rng(seed)
    selection = select_by_class(embeddings_ND[order], codes_N[order], everything_N, settings, rng)
    return np.sort(order[selection.selected_N])

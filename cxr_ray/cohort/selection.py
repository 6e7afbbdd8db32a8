"""Selecting images class by class, by VarPEDIS or by a baseline with the same budget."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike

from cxr_ray.cohort.baselines import BASELINES
from cxr_ray.cohort.cohort import Cohort, rarest_finding
from cxr_ray.cohort.varpedis import Selection, select_in_class
from cxr_ray.errors import InputError
from cxr_ray.study.settings import SelectSettings


def select_training_images(
    cohort: Cohort,
    embeddings_ND: np.ndarray | None,
    candidates_N: np.ndarray,
    settings: SelectSettings,
    rng: Generator,
) -> Selection:
    """Select among the candidates. The method `all` needs no embeddings."""
    if settings.method == "all":
        return Selection.empty(len(cohort))._replace(selected_N=candidates_N)
    assert embeddings_ND is not None
    classes_N = cohort.primary_class_N
    selection = _select_by_class(
        embeddings_ND, np.where(candidates_N, classes_N, -1), settings, rng
    )
    if set(classes_N[candidates_N]) - set(classes_N[selection.selected_N]):
        raise InputError(
            f"select.threshold {settings.threshold} discards every training image of a class; "
            f"lower it (the median similarity is {np.nanmedian(selection.similarity_N):.3f})"
        )
    return selection


def varpedis(
    embeddings: ArrayLike, labels: ArrayLike, *, seed: int = 0, **settings: Any
) -> np.ndarray:
    """Select a varied subset of any data, and return its row numbers in ascending order.

    `embeddings` has a row per item. `labels` has a class per item, or a multi-hot row per item. An
    item with several classes counts toward the rarest. The other keywords are a study's `select`
    settings, such as `threshold`, `buckets` and `budget`.
    """
    select = SelectSettings(method="varpedis", **settings)
    embeddings_ND = np.ascontiguousarray(embeddings, np.float32)
    labels = np.asarray(labels)
    if embeddings_ND.ndim != 2 or labels.ndim not in (1, 2) or len(labels) != len(embeddings_ND):
        shapes = f"{embeddings_ND.shape} and {labels.shape}"
        raise ValueError(f"expected a row of embeddings per label, got shapes {shapes}")
    if not np.isfinite(embeddings_ND).all():
        raise ValueError("the embeddings hold NaN or infinity")
    if labels.ndim == 2:
        labels = rarest_finding(labels) if labels.shape[1] > 1 else labels[:, 0]
    classes_N, _ = pd.factorize(labels, sort=True)
    if (classes_N < 0).any():
        raise ValueError(f"row {classes_N.argmin()} has no label")

    # The rows are sorted by their bytes, so that the order in which they came cannot matter.
    order = np.argsort(embeddings_ND.view(f"V{4 * embeddings_ND.shape[1]}").ravel(), kind="stable")
    rng = np.random.default_rng(seed)
    selection = _select_by_class(embeddings_ND[order], classes_N[order], select, rng)
    return np.sort(order[selection.selected_N])


def _select_by_class(
    embeddings_ND: np.ndarray, classes_N: np.ndarray, settings: SelectSettings, rng: Generator
) -> Selection:
    """Rows of the class -1 are not candidates, and their embeddings are never read."""
    result = Selection.empty(len(classes_N))
    for number in np.unique(classes_N[classes_N >= 0]):
        rows = np.flatnonzero(classes_N == number)
        if settings.method == "varpedis":
            in_class = select_in_class(embeddings_ND[rows], settings, rng)
            for field, values in zip(result, in_class, strict=True):
                field[rows] = values
        elif len(rows) <= max(settings.keep_all_limit, settings.per_class):
            result.selected_N[rows] = True
        else:
            picked = BASELINES[settings.method](embeddings_ND[rows], settings.per_class, rng)
            result.selected_N[rows[picked]] = True
    return result

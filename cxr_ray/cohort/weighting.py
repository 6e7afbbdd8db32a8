"""Weights for the training images: by class (CoVScreen's equation 1), and by source."""

import numpy as np

from cxr_ray.cohort.cohort import Cohort

LEAST_IMAGES = 10  # of a second label, or a source counts as having one


def class_weights(counts_K: np.ndarray) -> np.ndarray:
    """Equation 1, less its constant: all the images over (the classes × the images of this one)."""
    return counts_K.sum() / np.maximum(np.count_nonzero(counts_K) * counts_K, 1e-12)


def source_weights(labels_N: np.ndarray, sources_N: np.ndarray) -> np.ndarray:
    """P(label) / P(label | source), after which every source has the same mix of its labels.

    A source with one label can teach only the shortcut, and gets no weight. The exception is a
    label that no other source has: without it there would be nothing to learn.
    """
    counts_SK = np.zeros((sources_N.max() + 1, labels_N.max() + 1))
    np.add.at(counts_SK, (sources_N, labels_N), 1)
    mixed_SK = counts_SK * ((counts_SK >= LEAST_IMAGES).sum(axis=1, keepdims=True) > 1)
    totals_K = mixed_SK.sum(axis=0)
    expected_SK = np.outer(mixed_SK.sum(axis=1), totals_K) / max(totals_K.sum(), 1)
    return np.where(totals_K >= LEAST_IMAGES, expected_SK / np.maximum(counts_SK, 1), 1)[
        sources_N, labels_N
    ]


def training_weights(
    cohort: Cohort,
    rows: np.ndarray,
    *,
    multiclass: bool,
    by_class: bool,
    by_source: bool,
    constants_C: np.ndarray,
) -> np.ndarray:
    """For each of these images and each class. A finding is a task of two: without it, and with."""

    def weigh(labels_N: np.ndarray, sites_N: np.ndarray, constants_K: np.ndarray) -> np.ndarray:
        weights_N = source_weights(labels_N, sites_N) if by_source else np.ones(len(labels_N))
        if by_class:
            weights_N = weights_N * class_weights(np.bincount(labels_N, weights_N))[labels_N]
        return weights_N * constants_K[labels_N]

    labels_NC, sites_N = cohort.labels_NC[rows], cohort.sites_N[rows]
    weights_NC = np.zeros(labels_NC.shape, dtype=np.float32)
    if multiclass:
        weights_NC[:] = weigh(cohort.primary_N[rows], sites_N, constants_C)[:, None]
        return weights_NC
    for column, (labels_N, constant) in enumerate(zip(labels_NC.T, constants_C, strict=True)):
        if (known := labels_N >= 0).any():
            weights_NC[known, column] = weigh(labels_N[known], sites_N[known], np.r_[1, constant])
    return weights_NC

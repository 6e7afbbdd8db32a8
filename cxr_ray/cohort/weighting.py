"""Weights for the training images: by class (CoVScreen's equation 1), and by site."""

import numpy as np

from cxr_ray.cohort.cohort import Cohort
from cxr_ray.study.settings import Study

MIN_IMAGES = 10  # A site with fewer images of a label counts as not having that label.


def class_weights(counts_K: np.ndarray) -> np.ndarray:
    """Equation 1 without its constant: all images / (number of classes × images of this class)."""
    return counts_K.sum() / np.maximum(np.count_nonzero(counts_K) * counts_K, 1e-12)


def site_weights(labels_N: np.ndarray, sites_N: np.ndarray) -> np.ndarray:
    """P(label) / P(label | site), after which every site has the same mix of labels.

    A site with only one label can teach nothing but the shortcut, and gets no weight. The exception
    is a label that no other site has, without which there would be nothing to learn.
    """
    counts_SK = np.zeros((sites_N.max() + 1, labels_N.max() + 1))
    np.add.at(counts_SK, (sites_N, labels_N), 1)
    has_several_labels_S1 = (counts_SK >= MIN_IMAGES).sum(axis=1, keepdims=True) > 1
    usable_SK = counts_SK * has_several_labels_S1
    totals_K = usable_SK.sum(axis=0)
    expected_SK = np.outer(usable_SK.sum(axis=1), totals_K) / max(totals_K.sum(), 1)
    weights_SK = np.where(totals_K >= MIN_IMAGES, expected_SK / np.maximum(counts_SK, 1), 1)
    return weights_SK[sites_N, labels_N]


def training_weights(study: Study, cohort: Cohort, rows: np.ndarray) -> np.ndarray | None:
    """A weight for each of these images and each class, or None if the study uses no weights."""
    train = study.train
    if not (train.class_weights or train.source_weights or train.class_constants):
        return None

    def weigh(labels_N: np.ndarray, sites_N: np.ndarray, constants_K: np.ndarray) -> np.ndarray:
        weights_N = (
            site_weights(labels_N, sites_N) if train.source_weights else np.ones(len(sites_N))
        )
        if train.class_weights:
            weights_N = weights_N * class_weights(np.bincount(labels_N, weights_N))[labels_N]
        return weights_N * constants_K[labels_N]

    constants_C = np.array([train.class_constants.get(name, 1) for name in study.classes])
    sites_N = cohort.sites_N[rows]
    weights_NC = np.zeros((len(rows), len(constants_C)), dtype=np.float32)
    if study.task.kind == "multiclass":
        weights_NC[:] = weigh(cohort.primary_class_N[rows], sites_N, constants_C)[:, None]
        return weights_NC
    # Each finding is weighed as a task of two classes: without the finding, and with it.
    for column, labels_N in enumerate(cohort.labels_NC[rows].T):
        if (known := labels_N >= 0).any():
            constants_K = np.array([1, constants_C[column]])
            weights_NC[known, column] = weigh(labels_N[known], sites_N[known], constants_K)
    return weights_NC

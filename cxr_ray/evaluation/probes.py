"""Probes: how well a label can be told without the lungs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

PENALTIES = (1.0, 10.0, 100.0, 1e3, 1e4)
MOST_LEVELS = 20


class Probe(NamedTuple):
    """A score for every image and class, from a fit that did not see the image's group."""

    pooled_NC: np.ndarray
    within_NC: (
        np.ndarray
    )  # fitted on the image's source alone, so that it cannot spend itself on that


def fit_probe(
    features_ND: np.ndarray, labels_NC: np.ndarray, sites_N: np.ndarray, folds_N: np.ndarray
) -> Probe:
    pooled_NC = _out_of_fold(features_ND, labels_NC, folds_N)
    within_NC = pooled_NC.copy()
    if len(sites := np.unique(sites_N)) > 1:
        for site in sites:
            here = sites_N == site
            within_NC[here] = _out_of_fold(features_ND[here], labels_NC[here], folds_N[here])
    return Probe(pooled_NC, within_NC)


def source_scores(labels_NC: np.ndarray, sites_N: np.ndarray) -> np.ndarray:
    """All that its source says about an image: the share of positives there."""
    known = pd.DataFrame(np.where(labels_NC < 0, np.nan, labels_NC))
    return known.groupby(sites_N).transform("mean").fillna(0).to_numpy()


def metadata_features(attributes: pd.DataFrame, ages_N: np.ndarray) -> np.ndarray:
    """A column for each common value of each attribute, and the age itself."""
    columns = [np.nan_to_num(ages_N)]
    for _, values in attributes.items():
        columns += [values == value for value in values.value_counts().index[:MOST_LEVELS]]
    return np.column_stack(columns).astype(float)


def _out_of_fold(features_ND: np.ndarray, labels_NC: np.ndarray, folds_N: np.ndarray) -> np.ndarray:
    """Ridge regression: a closed form, which classes with the same known images share."""
    from sklearn.linear_model import RidgeCV

    features_ND = features_ND.astype(float)
    features_ND = (features_ND - features_ND.mean(axis=0)) / (features_ND.std(axis=0) + 1e-6)
    scores_NC = np.zeros(labels_NC.shape)
    learnable = np.flatnonzero((labels_NC == 1).any(axis=0) & (labels_NC == 0).any(axis=0))
    patterns = np.array(
        [(labels_NC[:, column] >= 0).tobytes() for column in learnable], dtype=object
    )
    for pattern in set(patterns):
        columns = learnable[[other == pattern for other in patterns]]
        for fold in np.unique(folds_N):
            train, test = (labels_NC[:, columns[0]] >= 0) & (folds_N != fold), folds_N == fold
            if train.sum() > 2:
                ridge = RidgeCV(PENALTIES, alpha_per_target=True)
                ridge.fit(features_ND[train], labels_NC[np.ix_(train, columns)].astype(float))
                scores = ridge.predict(features_ND[test]).reshape(-1, len(columns))
                scores_NC[np.ix_(test, columns)] = scores.round(9)  # equal inputs must tie
    return scores_NC

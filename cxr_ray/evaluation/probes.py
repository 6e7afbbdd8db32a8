"""Simple probes: how well some statistics, metadata or a fixed embedding predict each class."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.catalog.task import has_both_labels

PENALTIES = (1.0, 10.0, 100.0, 1e3, 1e4)
EMBEDDING_PENALTY = 3000.0  # for 1,024 standardised features
MAX_VALUES_OF_AN_ATTRIBUTE = 20


class ProbeScores(NamedTuple):
    """A score for every image and class, each from a fit that did not see the image's group."""

    pooled_NC: np.ndarray
    within_site_NC: np.ndarray  # fitted on the image's own site, so that it cannot learn the site


def cross_validate_probe(
    out_of_fold_scores: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    features_ND: np.ndarray,
    labels_NC: np.ndarray,
    sites_N: np.ndarray,
    folds_N: np.ndarray,
) -> ProbeScores:
    pooled_NC = out_of_fold_scores(features_ND, labels_NC, folds_N)
    within_NC = pooled_NC.copy()
    if len(sites := np.unique(sites_N)) > 1:
        for site in sites:
            rows = sites_N == site
            within_NC[rows] = out_of_fold_scores(features_ND[rows], labels_NC[rows], folds_N[rows])
    return ProbeScores(pooled_NC, within_NC)


def excess_prevalence(
    labels_NC: np.ndarray, values_N: np.ndarray, sites_N: np.ndarray, folds_N: np.ndarray
) -> np.ndarray:
    """The share of positives among the images with the same value, less that in the whole site.

    Only the other folds count. Otherwise a value with few images would give their own labels away.
    """
    scores_NC = np.zeros(labels_NC.shape)
    for fold in np.unique(folds_N):
        is_test_N = folds_N == fold
        known = pd.DataFrame(np.where((labels_NC < 0) | is_test_N[:, None], np.nan, labels_NC))
        with_value = known.groupby([sites_N, values_N]).transform("mean")
        excess = with_value - known.groupby(sites_N).transform("mean")
        scores_NC[is_test_N] = excess[is_test_N].fillna(0)
    return scores_NC


def metadata_features(attributes: pd.DataFrame, ages_N: np.ndarray) -> np.ndarray:
    """The age itself, and a column of 1 and 0 for each common value of each attribute."""
    columns = [np.nan_to_num(ages_N)]
    for _, values in attributes.items():
        common_values = values.value_counts().index[:MAX_VALUES_OF_AN_ATTRIBUTE]
        columns += [values == value for value in common_values]
    return np.column_stack(columns).astype(float)


def standardise(features_ND: np.ndarray) -> np.ndarray:
    return (features_ND - features_ND.mean(axis=0)) / (features_ND.std(axis=0) + 1e-6)


def embedding_probe_scores(
    features_ND: np.ndarray, labels_NC: np.ndarray, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """A cheap stand-in for training: ridge regression on standardised embeddings."""
    return ridge_scores(features_ND[train], labels_NC[train], features_ND[test], EMBEDDING_PENALTY)


def ridge_scores(
    train_ND: np.ndarray, labels_NC: np.ndarray, test_TD: np.ndarray, penalty: float | None = None
) -> np.ndarray:
    """Scores for the test rows. If `penalty` is not given, cross-validation chooses it."""
    from sklearn.linear_model import Ridge, RidgeCV

    columns_by_known_rows = defaultdict(list)  # Classes with the same known images share one fit.
    for column in np.flatnonzero(has_both_labels(labels_NC)):
        columns_by_known_rows[(labels_NC[:, column] >= 0).tobytes()].append(column)
    scores_TC = np.zeros((len(test_TD), labels_NC.shape[1]))
    for columns in columns_by_known_rows.values():
        known_N = labels_NC[:, columns[0]] >= 0
        if known_N.sum() > 2:
            ridge = Ridge(penalty) if penalty else RidgeCV(PENALTIES, alpha_per_target=True)
            ridge.fit(train_ND[known_N], labels_NC[np.ix_(known_N, columns)].astype(train_ND.dtype))
            scores_TC[:, columns] = ridge.predict(test_TD).reshape(-1, len(columns))
    return scores_TC.round(9)  # Equal features must give exactly equal scores.


def out_of_fold_ridge(
    features_ND: np.ndarray, labels_NC: np.ndarray, folds_N: np.ndarray
) -> np.ndarray:
    features_ND = standardise(features_ND.astype(float))
    scores_NC = np.zeros(labels_NC.shape)
    for fold in np.unique(folds_N):
        test = folds_N == fold
        scores_NC[test] = ridge_scores(features_ND[~test], labels_NC[~test], features_ND[test])
    return scores_NC

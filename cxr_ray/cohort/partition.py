"""Stratified partitions of the images that never divide a group."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import Cohort, Role


def partition(
    strata_NS: np.ndarray, groups_N: np.ndarray, shares: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Give each image a part, so that every part has about its share of every stratum.

    The groups are placed one by one, roughly the largest first, each into the part that has the
    least of the strata in that group. scikit-learn's StratifiedGroupKFold would not do, since it
    takes one label for each image and makes only equal parts.
    """
    groups, codes_N = np.unique(groups_N, return_inverse=True)
    counts_GS = np.stack([np.bincount(codes_N, column, len(groups)) for column in strata_NS.T], 1)
    # Each group's share of each stratum is scaled to an integer, so that all machines agree.
    loads_GS = (counts_GS * 2**26 // np.maximum(counts_GS.sum(axis=0), 1)).astype(np.int64)
    squared_loads_G = (loads_GS**2).sum(axis=1)
    order = np.argsort(-squared_loads_G * rng.uniform(0.1, 1, len(groups)), kind="stable")

    shares_P = np.asarray(shares, dtype=float)
    totals_PS = np.zeros((len(shares_P), loads_GS.shape[1]), dtype=np.int64)
    parts_G = np.empty(len(groups), dtype=np.int64)
    for group, load_S, squared in zip(order, loads_GS[order], squared_loads_G[order], strict=True):
        part = ((totals_PS @ load_S + squared // 2) / shares_P).argmin()  # least squared imbalance
        parts_G[group] = part
        totals_PS[part] += load_S
    # With few groups, each part must still get two, so that it can be divided again.
    min_groups = min(2, len(groups) // len(shares_P))
    while (sizes_P := np.bincount(parts_G, minlength=len(shares_P))).min() < min_groups:
        in_largest_part = order[parts_G[order] == sizes_P.argmax()]
        parts_G[in_largest_part[-1]] = sizes_P.argmin()
    return parts_G[codes_N]


def strata(cohort: Cohort) -> np.ndarray:
    """The counts to balance between parts: each finding, normals, each source and all images."""
    positive_NC = cohort.labels_NC == 1
    in_source = cohort.sources_N[:, None] == np.unique(cohort.sources_N)
    return np.column_stack([positive_NC, ~positive_NC.any(axis=1), in_source, np.ones(len(cohort))])


def with_validation(
    roles_N: np.ndarray, cohort: Cohort, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Turn a share of the training groups into validation, in the sources that have none yet."""
    roles_N = roles_N.astype(np.int8)
    has_validation_N = np.isin(cohort.sources_N, cohort.sources_N[roles_N == Role.val])
    groups = np.unique(cohort.groups_N[(roles_N == Role.train) & ~has_validation_N])
    if len(groups) > 1:
        rows = np.flatnonzero(np.isin(cohort.groups_N, groups))
        parts = partition(strata(cohort)[rows], cohort.groups_N[rows], [1 - share, share], rng)
        roles_N[rows[parts == 1]] = Role.val
    return roles_N


def with_share_of_patients(
    roles_N: np.ndarray, cohort: Cohort, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Keep a share of the training groups and of the validation groups, stratified by class.

    With the same random numbers, a larger share keeps all the groups that a smaller one keeps.
    """
    roles_N = roles_N.copy()
    for role in (Role.train, Role.val):
        rows = np.flatnonzero(roles_N == role)
        classes = pd.Series(cohort.primary_class_N[rows]).groupby(cohort.groups_N[rows]).min()
        shuffled = classes.iloc[rng.permutation(len(classes))]
        by_class = shuffled.groupby(shuffled)
        place_in_class = (by_class.cumcount() + 0.5) / by_class.transform("size")
        in_order = place_in_class.sort_values(kind="stable").index
        dropped = in_order[max(2, math.ceil(share * len(in_order))) :]
        roles_N[np.isin(cohort.groups_N, dropped)] = Role.unused
    return roles_N

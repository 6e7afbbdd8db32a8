"""Stratified splits that never divide a group."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from cxr_ray.cohort.cohort import Cohort


class Role(IntEnum):
    train = 0
    val = 1
    test = 2


def partition(
    strata_NS: np.ndarray, groups_N: np.ndarray, shares: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Give each image a part, so that every part has about its share of every stratum.

    Groups go one by one, the weightiest first, to the part that has least of what they bring.
    scikit-learn's StratifiedGroupKFold takes one label per image and makes equal parts only.
    """
    names, codes_N = np.unique(groups_N, return_inverse=True)
    counts_GS = np.stack([np.bincount(codes_N, column, len(names)) for column in strata_NS.T], 1)
    # Integers, so that no machine rounds its way to another split.
    loads_GS = (counts_GS * 2**26 // np.maximum(counts_GS.sum(axis=0), 1)).astype(np.int64)
    own_G = (loads_GS**2).sum(axis=1)
    order = np.argsort(-own_G * rng.uniform(0.1, 1, len(names)), kind="stable")

    shares_P = np.asarray(shares, dtype=float)
    held_PS = np.zeros((len(shares_P), loads_GS.shape[1]), dtype=np.int64)
    parts_G = np.empty(len(names), dtype=np.int64)
    for group, load_S, half in zip(order, loads_GS[order], own_G[order] // 2, strict=True):
        part = parts_G[group] = ((held_PS @ load_S + half) / shares_P).argmin()
        held_PS[part] += load_S
    # Among a handful of groups, balance must not leave a part too small to divide again.
    least = min(2, len(names) // len(shares_P))
    while (sizes_P := np.bincount(parts_G, minlength=len(shares_P))).min() < least:
        parts_G[order[parts_G[order] == sizes_P.argmax()][-1]] = sizes_P.argmin()
    return parts_G[codes_N]


def strata(cohort: Cohort) -> np.ndarray:
    """What each part should have its share of: findings, normals, sources and images."""
    positive_NC = cohort.labels_NC == 1
    in_source = cohort.sources_N[:, None] == np.unique(cohort.sources_N)
    return np.column_stack([positive_NC, ~positive_NC.any(axis=1), in_source, np.ones(len(cohort))])


def with_validation(
    roles_N: np.ndarray,
    cohort: Cohort,
    strata_NS: np.ndarray,
    share: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Turn a share of the training groups into validation, in the sources that have none."""
    roles_N, groups_N, sources_N = roles_N.astype(np.int8), cohort.groups_N, cohort.sources_N
    lacking_N = (roles_N == Role.train) & ~np.isin(sources_N, sources_N[roles_N == Role.val])
    groups = np.unique(groups_N[lacking_N])
    if len(groups) > 1:
        rows = np.flatnonzero(np.isin(groups_N, groups))
        parts = partition(strata_NS[rows], groups_N[rows], [1 - share, share], rng)
        roles_N[rows[parts == 1]] = Role.val
    return roles_N

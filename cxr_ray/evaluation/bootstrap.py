"""Resampling the test groups once for all the figures of a study, so that any two are paired."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cxr_ray.evaluation.predictions import Predictions

SAMPLE_COUNT = 1000


class BootstrapSamples(NamedTuple):
    """Sample 0 is the data as it is, so a figure's value and its samples are computed together."""

    groups_N: np.ndarray  # each tested image's row in `weights_GD`
    weights_GD: np.ndarray  # how often each group is in each sample

    @classmethod
    def draw(
        cls,
        runs: Sequence[Predictions],
        groups_N: np.ndarray,
        seed: int = 0,
        count: int = SAMPLE_COUNT,
    ) -> "BootstrapSamples":
        """All runs share each sample, so that a repeat does not count as new patients."""
        tested_groups = np.unique(np.concatenate([groups_N[run.rows_N] for run in runs]))
        weights_GD = bootstrap_weights(len(tested_groups), count, seed)
        return cls(np.searchsorted(tested_groups, groups_N), weights_GD)

    @classmethod
    def observed_only(cls, runs: Sequence[Predictions], groups_N: np.ndarray) -> "BootstrapSamples":
        """Only sample 0, for figures that need no interval."""
        return cls.draw(runs, groups_N, count=0)


class Estimate(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def from_samples(cls, values_RD: np.ndarray) -> "Estimate":
        """The mean over the runs that have a value, with its 95% interval."""
        means_D = mean_of_defined(values_RD)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            low, high = np.nanpercentile(means_D[1:], [2.5, 97.5])
        # With pseudo-counts, no sample reaches a proportion of exactly 0 or 1.
        value = means_D[0]
        return cls(float(value), float(np.minimum(low, value)), float(np.maximum(high, value)))


def pseudo_counts(samples: BootstrapSamples, seed: int = 0) -> np.ndarray:
    """What is added to the four cells of a 2 × 2 table, in each sample but sample 0.

    If a model finds all 20 positives, it does so in every sample, and the interval would be 100% to
    100%. A random half of a case in each cell gives Jeffreys' interval.
    """
    counts_4D = np.random.default_rng(seed).gamma(0.5, size=(4, samples.weights_GD.shape[1]))
    counts_4D[:, 0] = 0
    return counts_4D


def times_tested(runs: Sequence[Predictions]) -> float:
    """How many runs test each image, which is the repeats times the seeds."""
    return len(runs) / len({run.run_id.fold for run in runs})


def bootstrap_weights(groups: int, count: int = SAMPLE_COUNT, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    weights_GD = np.ones((groups, 1 + count), dtype=np.float32)
    for sample in range(1, 1 + count):
        weights_GD[:, sample] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return weights_GD


def mean_of_defined(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """`np.nanmean` without its warning. The mean of only undefined figures is rightly undefined."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(values, axis)


def fill_undefined_samples(values_CD: np.ndarray) -> np.ndarray:
    """A sample that lacks a rare class takes that class's value. Dropping them could leave few."""
    return np.where(np.isnan(values_CD), values_CD[:, :1], values_CD)

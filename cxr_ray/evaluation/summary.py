"""Metrics over runs, with intervals from resampling groups."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.metrics import METRICS, class_metrics, totals
from cxr_ray.evaluation.predictions import Predictions, RunId

DRAWS = 1000
MEAN = "mean"
TOP1 = "top1_accuracy"
COLUMNS = ["class", "metric", "mean", "std", "ci_low", "ci_high", "runs", "classes"]
RUN_COLUMNS = [*RunId._fields, "class", "metric", "value", "classes"]


class Summary(NamedTuple):
    metrics: pd.DataFrame
    by_run: pd.DataFrame


def resample(groups: int, draws: int, seed: int) -> np.ndarray:
    """How often each group is in each draw. Draw 0 is the data as it is."""
    rng = np.random.default_rng(seed)
    weights_GD = np.ones((groups, 1 + draws), dtype=np.float32)
    for draw in range(1, 1 + draws):
        weights_GD[:, draw] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return weights_GD


def summarise(
    runs: Sequence[Predictions],
    groups_N: np.ndarray,
    classes: Sequence[str],
    *,
    multiclass: bool = False,
    seed: int = 0,
    draws: int = DRAWS,
    on_run: Callable[[], None] = lambda: None,
) -> Summary:
    """Each draw serves every fold, repeat and seed, so repeats never pass for new patients."""
    tested = np.unique(np.concatenate([groups_N[run.rows_N] for run in runs]))
    if not len(tested):
        return Summary(pd.DataFrame(columns=COLUMNS), pd.DataFrame(columns=RUN_COLUMNS))
    weights_GD = resample(len(tested), draws, seed)
    codes_N = np.searchsorted(tested, groups_N)

    def measure(run: Predictions) -> np.ndarray:
        values_CMD = _run_metrics(run, codes_N[run.rows_N], weights_GD)
        on_run()
        return values_CMD

    with ThreadPoolExecutor(max_workers=4) as pool:
        values_RCMD = np.stack(list(pool.map(measure, runs)))

    rows, run_rows = [], []
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # means of nothing
        for name, values_RMD in zip(classes, values_RCMD.swapaxes(0, 1), strict=True):
            for metric, values_RD in zip(METRICS, values_RMD.swapaxes(0, 1), strict=True):
                rows.append(_row(name, metric, values_RD[:, 0], np.nanmean(values_RD, axis=0)))
                run_rows += _run_rows(runs, name, metric, values_RD[:, 0])
        for metric, values_RCD in zip(METRICS, np.moveaxis(values_RCMD, 2, 0), strict=True):
            rows.append(_mean_row(metric, values_RCD, classes))
            values_RC = values_RCD[:, :, 0]
            names = ["|".join(compress(classes, known_C)) for known_C in ~np.isnan(values_RC)]
            run_rows += _run_rows(runs, MEAN, metric, np.nanmean(values_RC, axis=1), names)
        if multiclass:
            values_RD = np.stack([_top1(run, codes_N[run.rows_N], weights_GD) for run in runs])
            everything = "|".join(classes)
            rows.append(_row(MEAN, TOP1, values_RD[:, 0], np.nanmean(values_RD, 0), everything))
            run_rows += _run_rows(runs, MEAN, TOP1, values_RD[:, 0], [everything] * len(runs))
    by_run = pd.DataFrame(run_rows, columns=RUN_COLUMNS)
    return Summary(
        pd.DataFrame(rows, columns=COLUMNS), by_run.sort_values(list(RunId._fields), kind="stable")
    )


def _run_metrics(run: Predictions, groups_N: np.ndarray, weights_GD: np.ndarray) -> np.ndarray:
    values = []
    for labels, scores, called in zip(
        run.labels_NC.T, run.scores_NC.T, run.called_NC.T, strict=True
    ):
        known = labels >= 0
        values.append(
            class_metrics(
                labels[known] == 1, scores[known], called[known], groups_N[known], weights_GD
            )
        )
    return np.stack(values)


def _top1(run: Predictions, groups_N: np.ndarray, weights_GD: np.ndarray) -> np.ndarray:
    """The share of images whose likeliest class is one of their findings."""
    right_N = (run.called_NC & (run.labels_NC == 1)).any(axis=1)
    wrong, right = totals(right_N.astype(int), 2, groups_N, weights_GD).astype(float)
    return right / (right + wrong)


def _mean_row(metric: str, values_RCD: np.ndarray, classes: Sequence[str]) -> list[Any]:
    """The average of the classes' own means, so that a class weighs the same in every draw."""
    means_CD = np.nanmean(values_RCD, axis=0)
    known_C = ~np.isnan(means_CD[:, 0])
    # A draw that loses a rare class keeps its estimate. Dropping such draws could leave a handful.
    means_CD = np.where(np.isnan(means_CD), means_CD[:, :1], means_CD)
    values_RC = values_RCD[:, known_C, 0]
    # A class that a fold lacks stands at its mean there, and so adds nothing to the spread.
    filled_R = np.where(np.isnan(values_RC), means_CD[known_C, 0], values_RC).mean(axis=1)
    filled_R[np.isnan(values_RC).all(axis=1)] = np.nan
    names = "|".join(compress(classes, known_C))
    return _row(MEAN, metric, filled_R, means_CD[known_C].mean(axis=0), names)


def _row(
    name: str, metric: str, values_R: np.ndarray, means_D: np.ndarray, classes: str | None = None
) -> list[Any]:
    low, high = np.nanpercentile(means_D[1:], [2.5, 97.5])
    runs = int((~np.isnan(values_R)).sum())
    return [name, metric, means_D[0], np.nanstd(values_R, ddof=1), low, high, runs, classes]


def _run_rows(
    runs: Sequence[Predictions],
    name: str,
    metric: str,
    values_R: np.ndarray,
    classes_R: Sequence[str] | None = None,
) -> list[list[Any]]:
    return [
        [*run.run, name, metric, values_R[n], classes_R[n] if classes_R else None]
        for n, run in enumerate(runs)
    ]

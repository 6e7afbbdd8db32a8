"""Paired differences between models on the same test images."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np
import pandas as pd

from cxr_ray.evaluation.draws import Draws, Estimate, means_of_nothing
from cxr_ray.evaluation.predictions import Predictions
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.evaluation.yardstick import Yardstick

WORST = "worst subgroup"
UNPROVEN, TOO_FEW = "not shown to use the lungs", "too few patients"
COLUMNS = [
    "run",
    "class",
    "auroc",
    "auroc_low",
    "auroc_high",
    "difference",
    "ci_low",
    "ci_high",
    "trainings",
    "detail",
]


def differences(
    models: Mapping[str, Sequence[Predictions]],
    images: pd.DataFrame,
    classes: Sequence[str],
    unproven: Collection[str] = (),
    seed: int = 0,
) -> pd.DataFrame:
    """Each model less the first: for every class, their mean, and each model's worst subgroup.

    `unproven` classes get no figure.
    """
    reference = next(iter(models.values()))
    columns = [column for column, name in enumerate(classes) if name not in unproven]
    yardstick = Yardstick.of(reference, images, columns)
    if not yardstick.whole:
        return pd.DataFrame(columns=COLUMNS)
    draws, rng = (
        Draws.of(reference, pd.factorize(images["group"])[0], seed),
        np.random.default_rng(seed),
    )
    names = [classes[column] for column in yardstick.whole]
    rows, first_TFD = [], None
    for model, runs in models.items():
        values_TFD, worst = _figures(yardstick, runs, draws)
        details = {MEAN: "|".join(names), WORST: worst}
        for number, name in enumerate([*names, MEAN, WORST][: values_TFD.shape[1]]):
            values_TD, gain = values_TFD[:, number], Estimate()
            if first_TFD is not None:
                gain = Estimate.of(_difference(values_TD, first_TFD[:, number], rng)[None])
            rows.append(
                [model, name, *Estimate.of(values_TD), *gain, len(values_TD), details.get(name)]
            )
        for name in (name for name in classes if name not in names):
            reason = UNPROVEN if name in unproven else TOO_FEW
            rows.append([model, name, *[np.nan] * 6, len(values_TFD), reason])
        first_TFD = values_TFD if first_TFD is None else first_TFD
    return pd.DataFrame(rows, columns=COLUMNS)


def _figures(
    yardstick: Yardstick, runs: Sequence[Predictions], draws: Draws
) -> tuple[np.ndarray, str | None]:
    """Trainings by figures by draws, and the name of the worst subgroup.

    A training is a repeat, since its seeds share one selection. With one repeat, it is a seed.
    """
    training = attrgetter("run.repeat" if any(run.run.repeat for run in runs) else "run.seed")
    trainings = [list(folds) for _, folds in groupby(sorted(runs, key=training), key=training)]
    values_TCD = np.array([yardstick.by_class(folds, draws) for folds in trainings])
    with means_of_nothing():
        parts, worst = [values_TCD, np.nanmean(values_TCD, axis=1, keepdims=True)], None
        if yardstick.subgroups:
            values_TSD = np.array([yardstick.by_subgroup(folds, draws) for folds in trainings])
            # In each draw anew, since which one is the worst is uncertain too.
            worst_D = np.nan_to_num(np.nanmean(values_TSD, axis=0), nan=np.inf).argmin(axis=0)
            parts.append(np.take_along_axis(values_TSD, worst_D[None, None], axis=1))
            worst = list(yardstick.subgroups)[worst_D[0]]
    return np.concatenate(parts, axis=1), worst


def _difference(ours_TD: np.ndarray, theirs_TD: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By draws of patients. Each also gets a draw of what other seeds could have given."""
    with means_of_nothing():
        difference_D = np.nanmean(ours_TD, axis=0) - np.nanmean(theirs_TD, axis=0)
    paired = len(ours_TD) == len(theirs_TD)
    for values_T in (
        [ours_TD[:, 0] - theirs_TD[:, 0]] if paired else [ours_TD[:, 0], theirs_TD[:, 0]]
    ):
        if (count := len(values_T := values_T[~np.isnan(values_T)])) > 1:
            error = values_T.std(ddof=1) / np.sqrt(count)
            difference_D[1:] += error * rng.standard_t(count - 1, len(difference_D) - 1)
    return difference_D

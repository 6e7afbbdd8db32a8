"""Counting an exam or a patient as one case. Its first image stands for it in the cohort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.class_predictions import EXCLUDED
from cxr_ray.evaluation.predictions import Predictions

SEVERAL = "several"  # the subgroup of a case whose images are in different ones


class Cases(NamedTuple):
    positions_U: np.ndarray  # of each case's first image, among the images that were joined
    labels_UC: np.ndarray
    scores_UC: np.ndarray


class Units(NamedTuple):
    numbers_N: np.ndarray  # The images of one case have the same number.

    @classmethod
    def of_images(cls, images: pd.DataFrame, unit: str) -> "Units | None":
        """None if each image is a case. Without an exam id, a patient's day is one exam."""
        if unit == "image":
            return None
        keys = [images["group"]]
        if unit == "exam":
            keys.append(images["exam"].fillna(images["date"]).fillna(images["image_id"]))
        return cls(images.groupby(keys).ngroup().to_numpy())

    def join(self, rows_N: np.ndarray, labels_NC: np.ndarray, scores_NC: np.ndarray) -> Cases:
        """A case is positive if one of its images is, and negative only if all of them are.

        Its score is the mean. The highest would reward a patient for having many images, which
        the sick have.
        """
        numbers_N = self.numbers_N[rows_N]
        labels = pd.DataFrame(labels_NC).groupby(numbers_N)
        return Cases(
            positions_U=np.unique(numbers_N, return_index=True)[1],
            labels_UC=np.where(labels.max() == 1, 1, labels.min()).astype(np.int8),
            scores_UC=pd.DataFrame(scores_NC).groupby(numbers_N).mean().to_numpy(),
        )

    def join_runs(self, runs: Sequence[Predictions], multiclass: bool) -> list[Predictions]:
        joined = []
        for run in runs:
            positions_U, labels_UC, scores_UC = self.join(run.rows_N, run.labels_NC, run.scores_NC)
            thresholds = None if run.thresholds_NC is None else run.thresholds_NC[positions_U]
            joined.append(
                Predictions.from_thresholds(
                    run.run_id,
                    run.rows_N[positions_U],
                    labels_UC,
                    scores_UC,
                    thresholds,
                    multiclass,
                )
            )
        return joined

    def common_strata(self, strata_N: np.ndarray) -> np.ndarray:
        """A case whose images lie in several strata counts in none."""
        is_mixed_N = pd.Series(strata_N).groupby(self.numbers_N).transform("nunique") > 1
        return np.where(is_mixed_N, EXCLUDED, strata_N)

    def common_attributes(self, attributes: pd.DataFrame) -> pd.DataFrame:
        """Each image gets its case's value. A case has the age band of its first image."""
        by_case = attributes.groupby(self.numbers_N)
        common = by_case.transform("first")
        for name in attributes.columns.drop("age"):
            is_mixed = by_case[name].transform("nunique") > 1
            common[name] = common[name].astype(object).mask(is_mixed, SEVERAL)
        return common


def join_into_cases(
    runs: Sequence[Predictions], images: pd.DataFrame, unit: str, multiclass: bool
) -> Sequence[Predictions]:
    units = Units.of_images(images, unit)
    return units.join_runs(runs, multiclass) if units else runs

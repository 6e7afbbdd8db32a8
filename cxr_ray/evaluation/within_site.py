"""AUROC stratified by site, for comparing models.

Which sites count depends only on the labels, so all the models are scored on the same pairs of a
positive and a negative image.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import site_numbers
from cxr_ray.evaluation.bootstrap import BootstrapSamples, fill_undefined_samples, mean_of_defined
from cxr_ray.evaluation.class_predictions import EXCLUDED, MIN_GROUPS, ClassPredictions
from cxr_ray.evaluation.predictions import Predictions
from cxr_ray.evaluation.subgroups import subgroup_attributes

# A site counts only with this many positive and this many negative patients, since with fewer the
# bootstrap's intervals are too narrow. Within a subgroup, such as women, a site needs more
# (`MIN_GROUPS`), because the lowest AUROC of many subgroups is reported.
MIN_GROUPS_IN_A_SITE = 5
# Maps a class's column to an array with each image's site number, or `EXCLUDED` if the image does
# not count. A class without an AUROC is absent.
StrataByClass = dict[int, np.ndarray]
Runs = Sequence[Predictions]


class WithinSiteStrata(NamedTuple):
    """The images that count for each class, overall and in each subgroup."""

    overall: StrataByClass
    subgroups: dict[str, StrataByClass]  # by names such as "sex: F"

    @classmethod
    def from_labels(
        cls, runs: Runs, images: pd.DataFrame, columns: Iterable[int]
    ) -> "WithinSiteStrata":
        samples = BootstrapSamples.observed_only(runs, pd.factorize(images["group"])[0])
        classes = [ClassPredictions(runs, column, samples) for column in columns]
        sites_N = site_numbers(images).astype(np.int16)
        overall = _usable_strata(classes, sites_N, MIN_GROUPS_IN_A_SITE)
        classes = [one_class for one_class in classes if one_class.column in overall]
        subgroups = {}
        # Only positive images have a severity, so no severity has an AUROC of its own.
        for attribute, values in subgroup_attributes(images).drop(columns="severity").items():
            if values.nunique() < 2:
                continue
            for value in values.dropna().unique():
                in_subgroup_N = np.where(values == value, sites_N, EXCLUDED)
                if strata := _usable_strata(classes, in_subgroup_N, MIN_GROUPS):
                    subgroups[f"{attribute}: {value}"] = strata
        return cls(overall, subgroups)

    def auroc_by_class(
        self, runs: Runs, samples: BootstrapSamples, subgroup: str = ""
    ) -> np.ndarray:
        """The runs' mean AUROC, for each class (C) and each bootstrap sample (D)."""
        strata = self.subgroups[subgroup] if subgroup else self.overall
        aurocs = [
            ClassPredictions(runs, column, samples).auroc(strata[column]) for column in strata
        ]
        return fill_undefined_samples(mean_of_defined(np.array(aurocs), axis=1))

    def auroc_by_subgroup(self, runs: Runs, samples: BootstrapSamples) -> np.ndarray:
        """Each subgroup's AUROC in each bootstrap sample, adjusted for the classes that it has.

        For each class with an AUROC in the subgroup, take that AUROC less the class's overall one.
        The result is the mean of these differences, added to the mean AUROC over all classes.
        Subgroups differ in the classes that can be judged there. A plain mean would therefore make
        a subgroup look bad just for having a hard class.
        """
        overall_CD = self.auroc_by_class(runs, samples)
        rows = []
        for subgroup, strata in self.subgroups.items():
            is_judged_C = np.isin(list(self.overall), list(strata))
            gaps_CD = self.auroc_by_class(runs, samples, subgroup) - overall_CD[is_judged_C]
            rows.append(mean_of_defined(overall_CD) + mean_of_defined(gaps_CD))
        return np.array(rows)


def _usable_strata(
    classes: Iterable[ClassPredictions], strata_N: np.ndarray, min_groups: int
) -> StrataByClass:
    usable = {}
    for one_class in classes:
        large_strata_N = one_class.large_strata(strata_N, min_groups)
        if not np.isnan(one_class.auroc(large_strata_N)).all():
            usable[one_class.column] = large_strata_N
    return usable

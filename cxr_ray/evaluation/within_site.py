"""AUROC within sites, over pairs that the labels alone decide, so that models can be compared."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import site_numbers
from cxr_ray.evaluation.bootstrap import BootstrapSamples, fill_undefined_samples, mean_of_defined
from cxr_ray.evaluation.class_predictions import EXCLUDED, MIN_GROUPS, ClassPredictions
from cxr_ray.evaluation.predictions import Predictions
from cxr_ray.evaluation.subgroups import subgroup_attributes

MIN_GROUPS_IN_A_SITE = 5  # With fewer of either label, resampling hides most of the uncertainty.
StrataByClass = dict[int, np.ndarray]  # by column, for the classes that can be judged
Runs = Sequence[Predictions]


class WithinSiteAuroc(NamedTuple):
    overall: StrataByClass
    subgroups: dict[str, StrataByClass]  # by names such as "sex: F"

    @classmethod
    def from_labels(
        cls, runs: Runs, images: pd.DataFrame, columns: Iterable[int]
    ) -> "WithinSiteAuroc":
        samples = BootstrapSamples.draw(runs, pd.factorize(images["group"])[0], count=0)
        classes = {column: ClassPredictions(runs, column, samples) for column in columns}
        sites_N = site_numbers(images).astype(np.int16)

        def usable_strata(
            columns: Iterable[int], strata_N: np.ndarray, min_groups: int
        ) -> StrataByClass:
            large = {n: classes[n].large_strata(strata_N, min_groups) for n in columns}
            return {n: large[n] for n in large if not np.isnan(classes[n].auroc(large[n])).all()}

        overall = usable_strata(classes, sites_N, MIN_GROUPS_IN_A_SITE)
        subgroups = {}
        for attribute, values in subgroup_attributes(images).drop(columns="severity").items():
            for value in values.dropna().unique() if values.nunique() > 1 else ():
                in_subgroup_N = np.where(values == value, sites_N, EXCLUDED)
                if strata := usable_strata(overall, in_subgroup_N, MIN_GROUPS):
                    subgroups[f"{attribute}: {value}"] = strata
        return cls(overall, subgroups)

    def by_class(self, runs: Runs, samples: BootstrapSamples, subgroup: str = "") -> np.ndarray:
        """The mean over the runs, with a row for each class and a column for each sample."""
        strata = self.subgroups[subgroup] if subgroup else self.overall
        aurocs = [
            ClassPredictions(runs, column, samples).auroc(strata[column]) for column in strata
        ]
        return fill_undefined_samples(mean_of_defined(np.array(aurocs), axis=1))

    def by_subgroup(self, runs: Runs, samples: BootstrapSamples) -> np.ndarray:
        """A row for each subgroup: the overall mean, plus the subgroup's mean gap to it.

        Subgroups differ in the classes that can be judged there. A plain mean would therefore make
        a subgroup look bad just for having a hard class.
        """
        overall_CD = self.by_class(runs, samples)
        rows = []
        for subgroup, strata in self.subgroups.items():
            is_judged_C = np.isin(list(self.overall), list(strata))
            gaps_CD = self.by_class(runs, samples, subgroup) - overall_CD[is_judged_C]
            rows.append(mean_of_defined(overall_CD) + mean_of_defined(gaps_CD))
        return np.array(rows)

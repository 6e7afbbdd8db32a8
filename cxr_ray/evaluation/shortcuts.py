"""Whether a class can be predicted without the lungs, and whether the model does better than that.

The audit's tables say `source` where this module says site, since most sources are one site.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import Cohort
from cxr_ray.evaluation import probes
from cxr_ray.evaluation.bootstrap import Estimate
from cxr_ray.evaluation.class_predictions import EXCLUDED, ClassPredictions
from cxr_ray.evaluation.subgroups import subgroup_attributes

# A class is confounded if its site alone, or its border within one site, reaches these AUROCs.
SITE_LIMIT = 0.75
BORDER_LIMIT = 0.9
# Among exclusive classes, a confounded one is in every other's negatives and lifts their AUROC.
SITE_LIMIT_BESIDE_A_CONFOUNDED_CLASS = 0.6
MIN_GROUPS_FOR_BORDER = 5  # With fewer of either label, a probe can reach its limit by luck.
CHANCE = 0.5


class ShortcutFeatures(NamedTuple):
    """What is known of each image without its lungs, and the class scores that this gives."""

    sites_N: np.ndarray
    site_names: pd.Series
    views_N: np.ndarray  # -1 if unknown
    site_prevalence_NC: np.ndarray
    border: probes.ProbeScores
    metadata: probes.ProbeScores


class ShortcutScores(NamedTuple):
    """The AUROCs of the strongest shortcuts that the data hold for one class."""

    site: Estimate
    border: Estimate
    border_site: str | None  # where the border predicts the class best


def fit_shortcut_probes(
    images: pd.DataFrame, cohort: Cohort, borders_ND: np.ndarray, folds_N: np.ndarray
) -> ShortcutFeatures:
    attributes = subgroup_attributes(images).drop(columns="severity")
    metadata_ND = probes.metadata_features(attributes, images["age"].to_numpy(float))
    return ShortcutFeatures(
        sites_N=cohort.sites_N,
        site_names=images["site"].groupby(cohort.sites_N).first(),
        views_N=pd.factorize(attributes["view"])[0],
        site_prevalence_NC=probes.site_prevalence(cohort.labels_NC, cohort.sites_N),
        border=probes.cross_validate_probe(borders_ND, cohort.labels_NC, cohort.sites_N, folds_N),
        metadata=probes.cross_validate_probe(
            metadata_ND, cohort.labels_NC, cohort.sites_N, folds_N
        ),
    )


def strongest_shortcuts(
    parts: Sequence[ClassPredictions], features: ShortcutFeatures
) -> ShortcutScores:
    """The highest AUROCs in any of these parts of the data, such as the test and training sets."""
    sites_N = features.sites_N
    best = ShortcutScores(Estimate(), Estimate(), None)
    for part in parts:
        site_RD = part.auroc(np.zeros_like(sites_N), features.site_prevalence_NC[:, part.column])
        if _is_higher(by_site := Estimate.from_samples(site_RD), best.site):
            best = best._replace(site=by_site)
        large_sites_N = part.large_strata(sites_N)
        if (large_sites_N == EXCLUDED).all():
            large_sites_N = part.large_strata(sites_N, MIN_GROUPS_FOR_BORDER)
        for site in np.unique(large_sites_N[large_sites_N != EXCLUDED]):
            scores_N = features.border.within_site_NC[:, part.column]
            border_RD = part.auroc(np.where(sites_N == site, 0, EXCLUDED), scores_N)
            if _is_higher(by_border := Estimate.from_samples(border_RD), best.border):
                best = best._replace(border=by_border, border_site=features.site_names[site])
    return best


def which_are_confounded(classes: Sequence[ShortcutScores], multiclass: bool) -> list[bool]:
    site_limit = SITE_LIMIT
    if multiclass and any(scores.site.value >= SITE_LIMIT for scores in classes):
        site_limit = SITE_LIMIT_BESIDE_A_CONFOUNDED_CLASS
    return [x.site.value >= site_limit or x.border.value >= BORDER_LIMIT for x in classes]


def compare_with_probes(
    model: ClassPredictions, features: ShortcutFeatures
) -> dict[str, np.ndarray]:
    """The AUROCs of the model and the probes for each run and sample, named as in audit.csv."""
    sites_N = features.sites_N
    pooled_N = np.zeros_like(sites_N)
    within_site_N = model.large_strata(sites_N)
    site_and_view_N = features.views_N * (sites_N.max() + 1) + sites_N
    within_view_N = model.large_strata(np.where(features.views_N < 0, EXCLUDED, site_and_view_N))

    within_RD = model.auroc(within_site_N)
    border_RD = model.auroc(within_site_N, features.border.within_site_NC[:, model.column])
    metadata_RD = model.auroc(within_site_N, features.metadata.within_site_NC[:, model.column])
    return {
        "pooled": model.auroc(pooled_N),
        "border": model.auroc(pooled_N, features.border.pooled_NC[:, model.column]),
        "metadata": model.auroc(pooled_N, features.metadata.pooled_NC[:, model.column]),
        "within_source": within_RD,
        "within_source_view": model.auroc(within_view_N),
        "border_within_source": border_RD,
        "metadata_within_source": metadata_RD,
        "gain_over_border": within_RD - border_RD,
        "gain_over_metadata": within_RD - metadata_RD,
    }


def beats_probes(checks: dict[str, Estimate]) -> bool:
    """The model must beat chance too, since on few images a probe can fall below that."""
    has_gains = checks["gain_over_border"].low > 0 and checks["gain_over_metadata"].low > 0
    return has_gains and checks["within_source"].low > CHANCE


def _is_higher(estimate: Estimate, best: Estimate) -> bool:
    return bool(estimate.value > np.nan_to_num(best.value, nan=-1))

"""What is known of each image without reading its lungs, and the class scores that this gives."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import Cohort
from cxr_ray.evaluation import marks, probes
from cxr_ray.evaluation.hidden_sources import find_hidden_sources
from cxr_ray.evaluation.subgroups import PATIENT_ATTRIBUTES, subgroup_attributes
from cxr_ray.imaging.statistics import ImageStatistics

HIDDEN_SOURCE = "hidden source"
PROBES = ("border", "metadata", "technique", "mark")


class Attribute(NamedTuple):
    """Something that may stand for the place or the machine, such as a scanner or a ward."""

    values_N: np.ndarray  # a number for each value
    prevalence_NC: np.ndarray  # how far that value's prevalence lies above that of its site


class ShortcutFeatures(NamedTuple):
    subgroups: pd.DataFrame  # as `subgroup_attributes` gives them, and the hidden source
    sites_N: np.ndarray
    site_names: pd.Series
    views_N: np.ndarray  # -1 if unknown
    site_prevalence_NC: np.ndarray
    attributes: dict[str, Attribute]
    probes: dict[str, probes.ProbeScores]  # by the names in `PROBES`
    edges_NHW: np.ndarray  # what the mark probe sees


def fit_shortcut_probes(
    images: pd.DataFrame, cohort: Cohort, statistics: ImageStatistics, folds_N: np.ndarray
) -> ShortcutFeatures:
    """Every score comes from a fit on the other folds."""
    labels_NC, sites_N = cohort.labels_NC, cohort.sites_N
    subgroups = subgroup_attributes(images)
    hidden_sources = find_hidden_sources(statistics.technical_ND, images["site"])
    if hidden_sources.notna().any():
        subgroups[HIDDEN_SOURCE] = hidden_sources

    attributes = {}
    others = subgroups.drop(columns=[*PATIENT_ATTRIBUTES, "source", "site"], errors="ignore")
    for name, values in others.items():
        values_N = pd.factorize(values, use_na_sentinel=False)[0]
        if values_N.any():
            prevalence_NC = probes.excess_prevalence(labels_NC, values_N, sites_N, folds_N)
            attributes[str(name)] = Attribute(values_N, prevalence_NC)

    # Two sources can be one site under two filters, and then the source is the label.
    metadata = subgroups.drop(columns=["severity", "source", "site"], errors="ignore")
    metadata_ND = probes.metadata_features(
        metadata.assign(site=sites_N), images["age"].to_numpy(float)
    )
    ranks_NM = marks.window_ranks(statistics.edges_NHW)
    fits = {
        "border": (probes.out_of_fold_ridge, statistics.border_ND),
        "metadata": (probes.out_of_fold_ridge, metadata_ND),
        "technique": (probes.out_of_fold_ridge, statistics.technical_ND),
        "mark": (marks.mark_scores, ranks_NM),
    }
    return ShortcutFeatures(
        subgroups=subgroups,
        sites_N=sites_N,
        site_names=images["site"].groupby(sites_N).first(),
        views_N=pd.factorize(subgroups["view"])[0],
        site_prevalence_NC=probes.excess_prevalence(labels_NC, sites_N, 0 * sites_N, folds_N),
        attributes=attributes,
        probes={
            name: probes.cross_validate_probe(*fits[name], labels_NC, sites_N, folds_N)
            for name in PROBES
        },
        edges_NHW=statistics.edges_NHW,
    )

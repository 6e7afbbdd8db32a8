"""Whether a class can be predicted without the lungs, and whether the model does better than that.

The audit's tables say `source` where this module says site, since most sources are one site.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.evaluation.bootstrap import Estimate
from cxr_ray.evaluation.class_predictions import EXCLUDED, ClassPredictions
from cxr_ray.evaluation.shortcut_features import HIDDEN_SOURCE, PROBES, ShortcutFeatures

# The names of checks in audit.csv.
SOURCE = "source"
WORST_SOURCE = "_worst_source"  # after the name of a probe
ATTRIBUTE = "attribute:"  # before the name of an attribute
WITHIN_ATTRIBUTE = "within:"

# A class is confounded if one of these alone reaches its AUROC. The border's limit is the highest,
# since it carries true signal too. benchmarks/audit tests them on planted shortcuts.
SITE_LIMIT = 0.75  # It also holds for the scanner, a hidden source and the study's attributes.
PROBE_LIMITS = {"border": 0.9, "technique": 0.78, "mark": 0.77}
# Among exclusive classes, a confounded one is in every other's negatives and lifts their AUROC.
LIMIT_BESIDE_A_CONFOUNDED_CLASS = 0.6
# On few images a probe can reach its limit by luck, so its interval must also start at most this
# far below the limit.
MAX_SHORTFALL_OF_INTERVAL = 0.15
MIN_GROUPS_FOR_A_PROBE = 5  # with each label, if no site has the usual number
# A probe that is over its limit must fall below this once the attributes are matched.
LIMIT_AFTER_MATCHING = 0.65
CHANCE = 0.5
# A model that reads the same thing as a probe, only with less noise, gains a little over it.
MIN_GAIN = 0.01


class Shortcut(NamedTuple):
    """How well one thing alone predicts a class, in the site where it does so best."""

    auroc: Estimate
    limit: float
    site: int | None = None

    def reaches(self, limit: float) -> bool:
        value, low, _ = self.auroc
        is_certain = self.site is None or low >= max(CHANCE, limit - MAX_SHORTFALL_OF_INTERVAL)
        return value >= limit and is_certain


def find_shortcuts(
    parts: Sequence[ClassPredictions], features: ShortcutFeatures
) -> dict[str, Shortcut]:
    """By check, the highest AUROC in any of these parts of the data, such as training and test."""
    column = parts[0].column
    pooled_N = np.zeros_like(features.sites_N)
    # Sick patients get portable films, which differ in technique and carry their own text. That is
    # no fault of the data, so these checks compare only images of the same view.
    same_view_N = features.views_N + 1

    by_site = (part.auroc(pooled_N, features.site_prevalence_NC[:, column]) for part in parts)
    shortcuts = {
        SOURCE: _highest([Shortcut(Estimate.from_samples(x), SITE_LIMIT) for x in by_site])
    }

    sites_of_parts = [(part, site) for part in parts for site in _large_sites(part, features)]

    def in_worst_site(scores_NC: np.ndarray, strata_N: np.ndarray, limit: float) -> Shortcut:
        found = [Shortcut(Estimate(), limit)]
        for part, site in sites_of_parts:
            in_site_N = np.where(features.sites_N == site, strata_N, EXCLUDED)
            auroc = Estimate.from_samples(part.auroc(in_site_N, scores_NC[:, column]))
            found.append(Shortcut(auroc, limit, site))
        return _highest(found)

    for probe, limit in PROBE_LIMITS.items():
        strata_N = pooled_N if probe == "border" else same_view_N
        scores_NC = features.probes[probe].within_site_NC
        shortcuts[probe + WORST_SOURCE] = in_worst_site(scores_NC, strata_N, limit)
    for name, attribute in features.attributes.items():
        strata_N = same_view_N if name == HIDDEN_SOURCE else pooled_N
        shortcuts[ATTRIBUTE + name] = in_worst_site(attribute.prevalence_NC, strata_N, SITE_LIMIT)
    return shortcuts


def checks_over_limit(
    classes: Sequence[Mapping[str, Shortcut]], multiclass: bool
) -> list[list[str]]:
    """For each class, the checks that make it confounded."""
    over_limit = [[check for check, x in found.items() if x.reaches(x.limit)] for found in classes]
    if not multiclass:
        return over_limit
    # A shortcut within one site cannot lift another class's AUROC within a different site.
    in_any_class = {
        (check, x.site) for found in classes for check, x in found.items() if x.reaches(x.limit)
    }
    return [
        [
            check
            for check, x in found.items()
            if (check, x.site) in in_any_class and x.reaches(LIMIT_BESIDE_A_CONFOUNDED_CLASS)
        ]
        for found in classes
    ]


def matched_strata(
    model: ClassPredictions, features: ShortcutFeatures, over_limit: Collection[str]
) -> np.ndarray:
    """A number for each set of images that this class's shortcuts cannot tell apart.

    Such images share their site and any attribute that is over its limit. A site in which a probe
    that is over its limit still predicts the class is `EXCLUDED`. Beating the probe there would
    prove nothing, since a network can read a mark or the noise better than the probe does.
    """
    confounders = [x for name, x in features.attributes.items() if ATTRIBUTE + name in over_limit]
    matched_N = _combine(features.sites_N, *(attribute.values_N for attribute in confounders))
    for name, probe in features.probes.items():
        if name + WORST_SOURCE in over_limit:
            for site in _large_sites(model, features):
                in_site_N = np.where(features.sites_N == site, matched_N, EXCLUDED)
                auroc_RD = model.auroc(in_site_N, probe.within_site_NC[:, model.column])
                if Estimate.from_samples(auroc_RD).value >= LIMIT_AFTER_MATCHING:
                    matched_N = np.where(features.sites_N == site, EXCLUDED, matched_N)
    return matched_N


def compare_with_probes(
    model: ClassPredictions, features: ShortcutFeatures, matched_N: np.ndarray
) -> dict[str, np.ndarray]:
    """The AUROCs of the model and the probes for each run and sample, named as in audit.csv."""
    pooled_N = np.zeros_like(matched_N)
    within_N = model.large_strata(matched_N)
    same_view_N = np.where(
        (features.views_N < 0) | (matched_N == EXCLUDED),
        EXCLUDED,
        _combine(matched_N, features.views_N),
    )
    aurocs = {
        "pooled": model.auroc(pooled_N),
        "within_source": model.auroc(within_N),
        "within_source_view": model.auroc(model.large_strata(same_view_N)),
    }
    for name, probe in features.probes.items():
        probe_RD = model.auroc(within_N, probe.within_site_NC[:, model.column])
        aurocs[name] = model.auroc(pooled_N, probe.pooled_NC[:, model.column])
        aurocs[f"{name}_within_source"] = probe_RD
        aurocs[f"gain_over_{name}"] = aurocs["within_source"] - probe_RD
    for name, attribute in features.attributes.items():
        same_value_N = _combine(features.sites_N, attribute.values_N)
        aurocs[WITHIN_ATTRIBUTE + name] = model.auroc(model.large_strata(same_value_N))
    return aurocs


def unbeaten(lower_ends: Mapping[str, float]) -> list[str]:
    """The probes that the model does not clearly beat, given where each check's interval starts.

    It must beat `chance` too, since on few images a probe can fall below that.
    """
    names = [name for name in PROBES if not lower_ends.get(f"gain_over_{name}", 1) > MIN_GAIN]
    return names if lower_ends["within_source"] > CHANCE else [*names, "chance"]


def _large_sites(part: ClassPredictions, features: ShortcutFeatures) -> list[int]:
    large_N = part.large_strata(features.sites_N)
    if (large_N == EXCLUDED).all():
        large_N = part.large_strata(features.sites_N, MIN_GROUPS_FOR_A_PROBE)
    return np.unique(large_N[large_N != EXCLUDED]).tolist()


def _highest(shortcuts: Sequence[Shortcut]) -> Shortcut:
    """The highest AUROC. One that reaches its limit wins over a higher but uncertain one."""
    return max(shortcuts, key=lambda x: (x.reaches(x.limit), np.nan_to_num(x.auroc.value, nan=-1)))


def _combine(*keys: np.ndarray) -> np.ndarray:
    """A number for each combination of the keys' values."""
    return pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys)))).ngroup().to_numpy()

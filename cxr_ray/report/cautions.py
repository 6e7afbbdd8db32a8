"""The audit's warnings about a model. These sentences are stored in the model's file too."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from cxr_ray.catalog.readers import READERS
from cxr_ray.catalog.seen_sets import sets_seen_by_weights
from cxr_ray.evaluation.audit import MARK, MARK_BOX, SPLIT_BY_IMAGE, AuditTables
from cxr_ray.evaluation.class_predictions import MIN_GROUPS
from cxr_ray.evaluation.shortcut_features import HIDDEN_SOURCE
from cxr_ray.evaluation.shortcuts import ATTRIBUTE, SOURCE, WORST_SOURCE, unbeaten
from cxr_ray.report.tables import join_names, join_words, with_interval
from cxr_ray.study.settings import Study

NOT_AUDITED = "This study was not audited, so its figures may reward a shortcut."
AUDIT_UNKNOWN = "Without its run folder, it is unknown whether this model rewards a shortcut."
PROBE_NAMES = {
    "border": "the border",
    "metadata": "the metadata",
    "technique": "the technical statistics",
    "mark": "the sharp edges in one place",
}


class SortedClasses(NamedTuple):
    """The classes that call for caution. Each is in one list."""

    unproven: list[str]  # The data have a shortcut, and the model is not shown to do more.
    confounded: list[str]  # The data have a shortcut, but the model does more.
    behind: list[str]  # No shortcut is strong, but the model does not clearly beat the probes.
    untested: list[str]  # There are too few test patients to compare the model with the probes.


def sort_classes(audit: AuditTables) -> SortedClasses:
    classes = SortedClasses([], [], [], [])
    for name, checks in checks_by_class(audit):
        if checks["confounded"].any():
            (classes.confounded if checks["beats_probes"].all() else classes.unproven).append(name)
        elif math.isnan(checks["value"].get("within_source", math.nan)):
            classes.untested.append(name)
        elif unbeaten(checks["ci_low"].to_dict()):
            classes.behind.append(name)
    return classes


def cautions(audit: AuditTables | None) -> list[str]:
    if audit is None:
        return [NOT_AUDITED]
    sentences = [
        f"{name} is confounded. {_causes(checks)} {_consequence(checks)}"
        for name, checks in checks_by_class(audit)
        if checks["confounded"].any()
    ]
    classes = sort_classes(audit)
    if classes.behind:
        not_beaten = {
            rival
            for name, checks in checks_by_class(audit)
            if name in classes.behind
            for rival in unbeaten(checks["ci_low"].to_dict())
        }
        rivals = join_words(
            [words for name, words in PROBE_NAMES.items() if name in not_beaten], "or"
        )
        sentences.append(
            f"For {join_names(classes.behind)}, the model is not clearly better than "
            + (f"what is known without the lungs from {rivals}." if rivals else "guessing.")
        )
    if classes.untested:
        sentences.append(
            f"For {join_names(classes.untested)}, the model was not compared with what is known "
            f"without the lungs. That needs a source with {MIN_GROUPS} test patients who have the "
            f"class and {MIN_GROUPS} who do not."
        )
    return sentences


def seen_set_cautions(study: Study, used: pd.DataFrame) -> list[str]:
    if seen := sets_seen_by_weights(study, used):
        return [
            f"This is no clean test: the starting weights were trained on {join_words(seen)}, "
            "which the test images come from, so the figures may be too high."
        ]
    return []


def population_cautions(study: Study) -> list[str]:
    """A caution if all the sources are published sets of one narrow kind of patient."""
    populations = {READERS[x.kind or name].population for name, x in study.sources.items()}
    if len(populations) == 1 and (population := populations.pop()):
        return [
            f"All the images are of {population}. The figures say nothing about other patients."
        ]
    return []


def checks_by_class(audit: AuditTables) -> Iterator[tuple[str, pd.DataFrame]]:
    return iter(audit.checks.set_index("check").groupby("class", sort=False))


def _causes(checks: pd.DataFrame) -> str:
    causes = []
    for check, row in checks[checks["over_limit"]].iterrows():
        where = "" if check == SOURCE else f"Within {row['detail']}, "
        causes.append(f"{where}{_cause(check, checks['value'])} (AUROC {row['value']:.2f}).")
    return " ".join(causes)


def _cause(check: str, values: pd.Series) -> str:
    if check == MARK:
        left, top, right, bottom = values[list(MARK_BOX)]
        return (
            f"sharp edges like those of a burnt-in mark, at {left:.0%} to {right:.0%} of the width "
            f"and {top:.0%} to {bottom:.0%} of the height from the top left, predict it"
        )
    return {
        SOURCE: "An image's source alone predicts it",
        "border" + WORST_SOURCE: "the border predicts it with the lungs hidden",
        "technique" + WORST_SOURCE: "size, noise, compression and grey levels predict it",
        ATTRIBUTE + HIDDEN_SOURCE: "the images fall into technically different sets, "
        "and the set predicts it",
    }.get(check, f"{check.removeprefix(ATTRIBUTE)} alone predicts it")


def _consequence(checks: pd.DataFrame) -> str:
    if "pooled" not in checks.index:
        return "Without a test set, the model is not shown to use the lungs."
    values = checks["value"]
    within = checks.loc["within_source"]
    is_only_by_source = list(checks.index[checks["over_limit"]]) == [SOURCE]
    where = "Within a source" if is_only_by_source else "Where this shortcut cannot help,"
    result = f"{where} the model reaches {with_interval(within['value'], within)}"
    if within["detail"] == SPLIT_BY_IMAGE:
        text = "Split by image, the model is not shown to use the lungs."
    elif math.isnan(within["value"]):
        subject = "source" if is_only_by_source else "set of images that is free of this shortcut"
        text = (
            f"No {subject} has {MIN_GROUPS} test patients with the finding and {MIN_GROUPS} "
            "without, so the model is not shown to use the lungs."
        )
    elif within["beats_probes"]:
        text = f"{result}, which beats what is known without the lungs. Use that figure."
    else:
        rivals = [
            f"{PROBE_NAMES[name]} ({values[f'{name}_within_source']:.2f})"
            for name in unbeaten(checks["ci_low"].to_dict())
            if name in PROBE_NAMES
        ]
        text = (
            f"{result}, which does not clearly beat {join_words(rivals) or 'guessing'}, "
            "so it is not shown to use the lungs."
        )
    if math.isnan(values["pooled"]):
        return text
    return f"{text} The pooled AUROC of {values['pooled']:.2f} is not a diagnostic result."

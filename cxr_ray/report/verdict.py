"""What a study found, in plain words. The terminal, the page and `predict` all say the same."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from cxr_ray.evaluation.audit import SPLIT_BY_IMAGE, AuditTables
from cxr_ray.evaluation.class_predictions import MIN_GROUPS
from cxr_ray.evaluation.shortcuts import BORDER_LIMIT, CHANCE, SITE_LIMIT
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.report.tables import join_words

MAX_NAMES = 12
NOT_AUDITED = "This study was not audited, so its figures may reward a shortcut."
NO_PATIENT_IDS = (
    "The split is by image, since no patient has an id, so the figures may be too high."
)
AUDIT_UNKNOWN = "Without its run folder, it is unknown whether this model rewards a shortcut."


class Verdict(NamedTuple):
    headline: str
    points: list[str]
    alarming: bool


def make_verdict(
    metrics: pd.DataFrame, audit: AuditTables | None, inherited: Sequence[str] = ()
) -> Verdict:
    """`inherited` are the cautions of the study that trained the models, if that is another one."""
    points = [f"In the models' own study: {caution}" for caution in inherited]
    if audit is None:
        return Verdict(NOT_AUDITED, points + _performance(metrics), alarming=True)
    # Each of the series below is a mask over the classes.
    flags = audit.checks.groupby("class", sort=False)[["confounded", "beats_probes"]].first()
    values = audit.checks.pivot(index="class", columns="check", values="value").loc[flags.index]
    confounded = flags["confounded"]
    # After a split by image no class counts as beating the probes, so that says nothing there.
    is_split_by_image = audit.checks["detail"].eq(SPLIT_BY_IMAGE).any()
    behind_probes = ~confounded & ~flags["beats_probes"] & ~is_split_by_image
    too_few_to_test = ~confounded & values["border_within_source"].isna()
    has_enough_patients = values["border_worst_source"].notna()
    metadata_suffices = behind_probes & (values["metadata"] >= BORDER_LIMIT) & has_enough_patients

    points += cautions(audit) + _performance(metrics)
    if (names := _class_names(behind_probes & ~too_few_to_test)) and not metrics.empty:
        points.append(
            f"For {names}, the model is not clearly better than what the border or the metadata "
            "give without the lungs."
        )
    if names := _class_names(too_few_to_test):
        points.append(
            f"{names} cannot be tested within a source: none has {MIN_GROUPS} test patients with "
            f"the class and {MIN_GROUPS} without."
        )
    points += _error_rates_without_auroc(audit) + _weakest_subgroup(audit)

    if names := _class_names(confounded & ~flags["beats_probes"]):
        return Verdict(f"The model is not shown to use the lungs for {names}.", points, True)
    if names := _class_names(confounded):
        return Verdict(
            f"The data offer a shortcut for {names}, but the model does more.", points, True
        )
    if names := _class_names(metadata_suffices):
        return Verdict(
            f"Source, view, age and sex predict {names} as well as the model does.", points, True
        )
    if inherited:
        return Verdict("These models come with cautions from their own study.", points, True)
    if too_few_to_test.all():
        return Verdict("These images are too few, or too alike in label, to audit.", points, False)
    return Verdict(
        "The audit found no strong shortcut, though it cannot rule one out.", points, False
    )


def warn_of_split_by_image(verdict: Verdict) -> Verdict:
    return verdict._replace(headline=f"{NO_PATIENT_IDS} {verdict.headline}", alarming=True)


def cautions(audit: AuditTables | None) -> list[str]:
    """A few sentences on each confounded class."""
    if audit is None:
        return [NOT_AUDITED]
    return [
        f"{name} is confounded: {_cause(checks)}. {_consequence(checks)}"
        for name, checks in _checks_by_class(audit)
        if checks["confounded"].iloc[0]
    ]


def _checks_by_class(audit: AuditTables) -> Iterator[tuple[str, pd.DataFrame]]:
    return iter(audit.checks.set_index("check").groupby("class", sort=False))


def _cause(checks: pd.DataFrame) -> str:
    source, border = checks.loc["source"], checks.loc["border_worst_source"]
    border_predicts = border["value"] >= BORDER_LIMIT
    causes = []
    if source["value"] >= SITE_LIMIT or not border_predicts:
        causes.append(f"an image's source alone predicts it (AUROC {source['value']:.2f})")
    if border_predicts:
        causes.append(
            f"within {border['detail']} the border predicts it with the lungs hidden "
            f"(AUROC {border['value']:.2f})"
        )
    return ", and ".join(causes)


def _consequence(checks: pd.DataFrame) -> str:
    if "pooled" not in checks.index:
        return "Without a test set, the model is not shown to use the lungs."
    values = checks["value"]
    within = checks.loc["within_source"]
    result = f"Within a source the model reaches {_with_interval(within['value'], within)}"
    probes = (
        f"the border ({values['border_within_source']:.2f}) and the metadata "
        f"({values['metadata_within_source']:.2f})"
    )
    if within["detail"] == SPLIT_BY_IMAGE:
        text = "Split by image, the model is not shown to use the lungs."
    elif math.isnan(within["value"]):
        text = (
            f"No source has {MIN_GROUPS} test patients with it and {MIN_GROUPS} without, so the "
            "model is not shown to use the lungs."
        )
    elif within["beats_probes"]:
        text = f"{result}, which beats {probes}. Use that figure."
    else:
        text = (
            f"{result}, which does not clearly beat both {probes}, "
            "so it is not shown to use the lungs."
        )
    if math.isnan(values["pooled"]):
        return text
    return f"{text} The pooled AUROC of {values['pooled']:.2f} is not a diagnostic result."


def _performance(metrics: pd.DataFrame) -> list[str]:
    if metrics.empty:
        return ["This study has no test set, so it gives models but no figures."]
    auroc = metrics[metrics["metric"] == "auroc"].set_index("class")
    mean = auroc.loc[MEAN]
    classes = auroc.drop(MEAN)
    if not mean["classes"]:
        return ["No class has an AUROC that counts, so there is no mean."]
    counted = classes["mean"].count()
    share = "all" if counted == len(classes) else f"{counted} of the"
    over = mean["classes"] if counted == 1 else f"{share} {len(classes)} classes"
    points = [
        f"The mean AUROC is {_with_interval(mean['mean'], mean)}, over {over}. Guessing gives 0.5."
    ]
    if names := _class_names(classes["ci_low"] <= CHANCE):
        points.append(f"For {names}, the model is not clearly better than guessing.")
    return points


def _error_rates_without_auroc(audit: AuditTables) -> list[str]:
    """A class whose test images all have the same label has no AUROC, but it has an error rate."""
    pooled = audit.checks[audit.checks["check"] == "pooled"]
    without_auroc = audit.subgroups["class"].isin(pooled.loc[pooled["value"].isna(), "class"])
    points = []
    for row in audit.subgroups[without_auroc].query("attribute == 'source'").to_dict("records"):
        name, source = row["class"], row["subgroup"]
        if not row["negatives"]:
            result = f"the model misses {row['miss_rate']:.0%}"
            points.append(f"All test images of {source} have {name}; {result}.")
        elif not row["positives"]:
            result = f"the model predicts it in {row['false_alarm_rate']:.0%}"
            points.append(f"No test image of {source} has {name}; {result}.")
    return points[:MAX_NAMES]


def _weakest_subgroup(audit: AuditTables) -> list[str]:
    """The subgroup that lies furthest below its class's own AUROC, if any lies clearly below."""
    unproven = audit.unproven_classes()
    sentences_by_gap = {}
    for name, checks in _checks_by_class(audit):
        if "pooled" in checks.index and name not in unproven:
            worst = checks.loc["worst_group_auroc"]
            overall = checks["value"]["within_source" if worst["confounded"] else "pooled"]
            if worst["ci_high"] < overall:
                sentences_by_gap[overall - worst["value"]] = (
                    f"{name} is found less well in one subgroup ({worst['detail']}): AUROC "
                    f"{_with_interval(worst['value'], worst)} against {overall:.2f}."
                )
    return [sentences_by_gap[max(sentences_by_gap)]] if sentences_by_gap else []


def _with_interval(value: float, row: pd.Series) -> str:
    return f"{value:.2f} ({row['ci_low']:.2f}–{row['ci_high']:.2f})"


def _class_names(mask: pd.Series) -> str:
    names = list(mask.index[mask])
    if len(names) > MAX_NAMES:
        names = [*names[:MAX_NAMES], f"{len(names) - MAX_NAMES} more"]
    return join_words(names)

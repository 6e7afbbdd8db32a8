"""What a study found, in plain words. The terminal, the page and the model card say the same."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from cxr_ray.evaluation.audit import AuditTables
from cxr_ray.evaluation.shortcuts import CHANCE
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.report.cautions import (
    NOT_AUDITED,
    cautions,
    checks_by_class,
    seen_set_cautions,
    sort_classes,
)
from cxr_ray.report.tables import MAX_NAMES, join_names, with_interval
from cxr_ray.study.settings import Study

NO_SHORTCUT = "The audit found no strong shortcut, though it cannot rule one out."
NO_PATIENT_IDS = (
    "The split is by image, since no patient has an id, so the figures may be too high."
)
PAPER_PROTOCOL = "The split is by image, as in the paper, so the figures may be too high."


class Verdict(NamedTuple):
    headline: str
    points: list[str]
    alarming: bool
    performance: list[str]  # those of the points that say how well the model did


def make_verdict(
    metrics: pd.DataFrame, audit: AuditTables | None, inherited: Sequence[str] = ()
) -> Verdict:
    """`inherited` are the cautions of the study that trained the models, if that is another one."""
    points = [f"In the models' own study: {caution}" for caution in inherited]
    performance = _performance(metrics)
    if audit is None:
        return Verdict(NOT_AUDITED, points + performance, True, performance)
    points += cautions(audit) + performance
    points += _error_rates_without_auroc(audit) + _weakest_subgroup(audit, metrics)
    classes = sort_classes(audit)
    alarms = {
        "The model is not shown to use the lungs for {}.": classes.unproven,
        "The data offer a shortcut for {}, but the model does more.": classes.confounded,
        "For {}, the model does not clearly beat what is known without the lungs.": classes.behind,
        "The model could not be tested against shortcuts for {}.": classes.untested,
    }
    for headline, names in alarms.items():
        if names:
            return Verdict(headline.format(join_names(names)), points, True, performance)
    if inherited:
        return Verdict(
            "These models come with cautions from their own study.", points, True, performance
        )
    return Verdict(NO_SHORTCUT, points, False, performance)


def warn_of_split_by_image(verdict: Verdict, study: Study, used: pd.DataFrame) -> Verdict:
    """Put a warning before the headline if one person may be in both training and test."""
    if study.split.protocol == "paper":
        warning = PAPER_PROTOCOL
    elif study.split.kind in ("folds", "given", "time", "rest") and used["patient"].isna().all():
        warning = NO_PATIENT_IDS
    else:
        return verdict
    return verdict._replace(headline=f"{warning} {verdict.headline}", alarming=True)


def warn_of_seen_sets(verdict: Verdict, study: Study, used: pd.DataFrame) -> Verdict:
    """Put a warning before the headline if public starting weights have seen the test images."""
    if warnings := seen_set_cautions(study, used):
        return verdict._replace(headline=" ".join([*warnings, verdict.headline]), alarming=True)
    return verdict


def _performance(metrics: pd.DataFrame) -> list[str]:
    if metrics.empty:
        return ["This study has no test set, so it gives models but no figures."]
    auroc = metrics[metrics["metric"] == "auroc"].set_index("class")
    mean = auroc.loc[MEAN]
    classes = auroc.drop(MEAN)
    if not mean["classes"]:
        if classes["note"].astype("str").str.contains("confounded").any():
            return [
                "No AUROC can be given, since the audit finds that a shortcut could explain it."
            ]
        return ["No AUROC can be given, since the test set lacks positives or negatives."]
    counted = classes["mean"].count()
    figure = with_interval(mean["mean"], mean).replace("(", "(95% interval ")
    share = "the" if counted == len(classes) else f"{counted} of the"
    sentence = f"The mean AUROC of {share} {len(classes)} classes is {figure}."
    if counted == 1:
        sentence = f"The AUROC for {mean['classes']} is {figure}."
    points = [f"{sentence} Guessing gives 0.5, and a perfect model 1."]
    if names := join_names(list(classes.index[classes["ci_low"] <= CHANCE])):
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


def _weakest_subgroup(audit: AuditTables, metrics: pd.DataFrame) -> list[str]:
    """The subgroup that lies furthest below its class's own AUROC, if any lies clearly below."""
    unproven = audit.unproven_classes()
    sentences_by_gap = {}
    for name, checks in checks_by_class(audit):
        if "pooled" in checks.index and name not in unproven:
            worst = checks.loc["worst_group_auroc"]
            overall = metrics.set_index(["class", "metric"])["mean"][name, "auroc"]
            if worst["ci_high"] < overall:
                sentences_by_gap[overall - worst["value"]] = (
                    f"{name} is found less well in one subgroup ({worst['detail']}): AUROC "
                    f"{with_interval(worst['value'], worst)} against {overall:.2f}."
                )
    return [sentences_by_gap[max(sentences_by_gap)]] if sentences_by_gap else []

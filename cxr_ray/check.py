"""`cxr-ray check`: validate a study and print its counts, without Ray and without decoding."""

import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import NORMAL
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.task import positive_findings
from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import make_folds
from cxr_ray.errors import InputError, parse_at
from cxr_ray.evaluation import precision
from cxr_ray.own_code import is_own_code
from cxr_ray.report import count_tables
from cxr_ray.report.methods import describe_design
from cxr_ray.report.notes import data_notes
from cxr_ray.report.tables import DASH, format_counts
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.catalog import Catalog, catalog_study, make_cohort, require_trainable
from cxr_ray.study.network_settings import BUILT_IN_NETWORKS
from cxr_ray.study.search_space import read_search_space
from cxr_ray.study.settings import SelectSettings, Study

FOLDER_KINDS = ("folders", "dicom", "kermany")
PROVISIONAL = "`run` may leave out some more: copies, unreadable files and other views."

EXPECTED_INTERVALS = (
    "The last two columns say how far the 95% interval will reach on each side, if the AUROC is "
    f"{precision.ASSUMED_AUROC} and the sensitivity {precision.ASSUMED_SENSITIVITY:.0%}. They "
    "count each patient once."
)


class PlannedSplit(NamedTuple):
    roles: pd.DataFrame  # the images of the first fold, before any selection
    intervals: dict[str, dict[str, Any]]  # by class. It is empty if there is no test set.


def check(study: Study, as_json: bool = False) -> None:
    """If the study cannot run, the counts are still printed before the error is raised."""
    if study.tune:
        read_search_space(study)  # It raises an error if the space is invalid.
    catalog = catalog_study(study, quick=True)
    _require_known_architectures(catalog.study)
    show = _print_json if as_json else _print_tables
    try:
        require_trainable(catalog.study, catalog.images)
    except InputError:
        show(catalog, None)
        raise
    show(catalog, _plan_split(catalog))


def _require_known_architectures(study: Study) -> None:
    """`run` leaves this to a worker, since timm takes seconds to import."""
    for setting, network in (("network", study.network), ("embedder", study.embedder)):
        if network and not (
            network.architecture in BUILT_IN_NETWORKS or is_own_code(network.architecture)
        ):
            from cxr_ray.learning.timm_backbone import require_known_architecture

            parse_at(f"{setting}.architecture", require_known_architecture, network.architecture)


def _plan_split(catalog: Catalog) -> PlannedSplit:
    study = catalog.study
    cohort = make_cohort(study, catalog.images)
    fold = next(make_folds(cohort, None, study.split, SelectSettings()))
    is_tested_N = fold.roles_N == Role.test
    if study.split.kind == "folds":
        is_tested_N = ~cohort.never_tested_N
    elif study.split.kind == "site":
        is_tested_N = used_images(catalog.images)["site"].isin(study.split.test).to_numpy()
    intervals = {}
    for name, labels_N in zip(study.classes, cohort.labels_NC.T, strict=True):
        positives = len(np.unique(cohort.groups_N[is_tested_N & (labels_N == 1)]))
        negatives = len(np.unique(cohort.groups_N[is_tested_N & (labels_N == 0)]))
        intervals[name] = {
            "positive_patients": positives,
            "negative_patients": negatives,
            "auroc_half_width": precision.auroc_half_width(positives, negatives),
            "sensitivity_half_width": precision.sensitivity_half_width(positives),
        }
    roles = count_tables.in_each_role(study, cohort, fold.roles_N)
    return PlannedSplit(roles, intervals if is_tested_N.any() else {})


def _interval_table(intervals: dict[str, dict[str, Any]]) -> pd.DataFrame:
    rows = {}
    for name, values in intervals.items():
        positives, negatives, *widths = values.values()
        rows[name] = [f"{positives:,}", f"{negatives:,}"]
        rows[name] += [f"± {width:.3f}" if width else DASH for width in widths]
    return pd.DataFrame(rows, ["Test patients with it", "Without it", "AUROC", "Sensitivity"]).T


def _notes(catalog: Catalog) -> list[str]:
    study, images = catalog.study, catalog.images
    notes = catalog.notes
    if unused := [x for x in positive_findings(images) if x not in (*study.classes, NORMAL)]:
        notes.append(f"Findings that are not classes of this study: {', '.join(unused)}.")
    has_folders = any(source.kind in FOLDER_KINDS for source in study.sources.values())
    if study.split.kind == "folds" and has_folders and (images["given_role"] == "test").any():
        notes.append(
            "The study cross-validates, so it trains on the images in test/ too. To follow the "
            "folders' own split, set `split: {kind: given}`."
        )
    return notes + data_notes(study, images)


def _print_tables(catalog: Catalog, planned: PlannedSplit | None) -> None:
    study, images = catalog.study, catalog.images
    terminal = Terminal()
    for account in catalog.accounts.values():
        for path, uses in account.columns.items():
            taken_for = {heading: use for heading, use in uses.items() if use}
            terminal.print(f"The columns of {path}:")
            terminal.print_table("Column", pd.Series(taken_for).to_frame("Taken for"))
            if unused := [heading for heading in uses if heading not in taken_for]:
                terminal.print(f"Unused columns: {', '.join(unused)}.")
    terminal.print_table("Images", format_counts(count_tables.by_source(images)))
    terminal.print_table("Class", format_counts(count_tables.by_class(study, images)))
    if planned:
        has_folds = study.split.folds_per_repeat > 1
        terminal.print_table("First fold" if has_folds else "Split", format_counts(planned.roles))
    if planned and planned.intervals:
        terminal.print_table("Expected intervals", _interval_table(planned.intervals))
        terminal.print(EXPECTED_INTERVALS)
    terminal.print(*_notes(catalog))
    if planned:
        terminal.print(describe_design(study, images), PROVISIONAL)


def _print_json(catalog: Catalog, planned: PlannedSplit | None) -> None:
    study, images = catalog.study, catalog.images
    used = used_images(images)
    classes = count_tables.by_class(study, images)[["Positive", "Negative", "Unknown"]]
    summary: dict[str, Any] = {
        "listed": len(images),
        "used": len(used),
        "patients": used.dropna(subset="patient")["group"].nunique(),
        "without_patient_id": int(used["patient"].isna().sum()),
        "classes": classes.rename(columns=str.lower).to_dict("index"),
        "excluded": images["excluded"].value_counts().to_dict(),
        "views": used["view"].fillna("unknown").value_counts().to_dict(),
        "roles": planned and planned.roles.to_dict(),
        "expected_intervals": planned and planned.intervals,
        "columns": {name: account.columns for name, account in catalog.accounts.items()},
        "design": describe_design(study, images),
        "notes": _notes(catalog),
    }
    print(json.dumps(summary, indent=2))

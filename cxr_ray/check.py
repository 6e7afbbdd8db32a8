"""`cxr-ray check`: validate a study and print its counts, without Ray and without decoding."""

import json
from typing import Any

import pandas as pd

from cxr_ray.catalog.findings import NORMAL
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.task import positive_findings
from cxr_ray.cohort.splits import make_folds
from cxr_ray.errors import InputError
from cxr_ray.report import count_tables
from cxr_ray.report.methods import describe_design
from cxr_ray.report.notes import data_notes
from cxr_ray.report.tables import format_counts
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.catalog import Catalog, catalog_study, make_cohort, require_trainable
from cxr_ray.study.search_space import read_search_space
from cxr_ray.study.settings import SelectSettings, Study

PROVISIONAL = "`run` may leave out some more: copies, unreadable files and other views."


def check(study: Study, as_json: bool = False) -> None:
    """If the study cannot run, the counts are still printed before the error is raised."""
    if study.tune:
        read_search_space(study)  # It raises an error if the space is invalid.
    catalog = catalog_study(study, quick=True)
    show = _print_json if as_json else _print_tables
    try:
        require_trainable(catalog.study, catalog.images)
    except InputError:
        show(catalog, None)
        raise
    show(catalog, _count_roles(catalog))


def _count_roles(catalog: Catalog) -> pd.DataFrame:
    """The images of the first fold, before any selection."""
    cohort = make_cohort(catalog.study, catalog.images)
    fold = next(make_folds(cohort, None, catalog.study.split, SelectSettings()))
    return count_tables.in_each_role(catalog.study, cohort, fold.roles_N)


def _notes(catalog: Catalog) -> list[str]:
    study, images = catalog.study, catalog.images
    notes = catalog.notes
    if unused := [x for x in positive_findings(images) if x not in (*study.classes, NORMAL)]:
        notes.append(f"Findings that are not classes of this study: {', '.join(unused)}.")
    return notes + data_notes(study, images)


def _print_tables(catalog: Catalog, roles: pd.DataFrame | None) -> None:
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
    if roles is not None:
        terminal.print_table(
            "First fold" if study.split.kind == "folds" else "Split", format_counts(roles)
        )
    terminal.print(*_notes(catalog))
    if roles is not None:
        terminal.print(describe_design(study, images), PROVISIONAL)


def _print_json(catalog: Catalog, roles: pd.DataFrame | None) -> None:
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
        "roles": None if roles is None else roles.to_dict(),
        "columns": {name: account.columns for name, account in catalog.accounts.items()},
        "design": describe_design(study, images),
        "notes": _notes(catalog),
    }
    print(json.dumps(summary, indent=2))

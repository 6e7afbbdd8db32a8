"""The stage `report`, and the summary in the terminal at whichever stage a command stops."""

import numpy as np
import pandas as pd

from cxr_ray import __version__
from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import Fold
from cxr_ray.evaluation.results import Evaluation
from cxr_ray.evaluation.summary import MEAN, POOLED
from cxr_ray.evaluation.units import join_into_cases
from cxr_ray.report import count_tables, methods, result_tables, tables
from cxr_ray.report.notes import data_notes, split_notes
from cxr_ray.report.overview import (
    describe_operating_point,
    make_overview,
)
from cxr_ray.report.page import ReportPage
from cxr_ray.report.verdict import make_verdict, warn_of_seen_sets, warn_of_split_by_image
from cxr_ray.stages.evaluate import read_predictions
from cxr_ray.stages.gallery import GalleryBuilder, shows_heat_maps
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.stages.score_source import ScoreSource
from cxr_ray.stages.select import read_folds
from cxr_ray.study import layout
from cxr_ray.study.settings import EvaluationSettings

REPORT = Stage(
    "report", version=3, settings=("description", "report"), after=("select", "evaluate")
)
MAX_CLASSES_WITH_PLOTS = 40


def write_report(
    context: Context, prepared: PreparedImages, evaluation: Evaluation, source: ScoreSource
) -> None:
    study, terminal = context.study, context.terminal
    notes = source.notes + data_notes(study, prepared.images)
    verdict = make_verdict(evaluation.metrics, evaluation.audit, source.inherited_cautions)
    verdict = warn_of_split_by_image(verdict, study, prepared.used)
    if not evaluation.metrics.empty:
        verdict = warn_of_seen_sets(verdict, study, prepared.used)

    def make() -> StageOutput:
        predictions = read_predictions(context, prepared)
        classes = _largest_classes(context, prepared)
        selection = _selection_by_class(context, prepared, source.folds[0]) if source.folds else {}
        analysis = methods.analysis_methods(study, prepared.images, bool(predictions))
        is_tested_N = np.zeros(len(prepared.used), bool)
        for run in predictions:
            is_tested_N[run.rows_N] = True
        multiclass = study.task.kind == "multiclass"
        page = ReportPage(
            study=study,
            images=prepared.images,
            is_tested_N=is_tested_N,
            origin=source.origin,
            overview=make_overview(study, prepared.used, is_tested_N, source.origin),
            design=source.design,
            thresholds=source.thresholds,
            notes=notes,
            verdict=verdict,
            methods=f"{source.methods} {analysis}",
            classes=classes,
            evaluation=evaluation,
            predictions=join_into_cases(
                predictions, prepared.used, study.evaluation.unit, multiclass
            ),
            folds=[fold for fold in read_folds(context, prepared) if fold.repeat == 0],
            has_heat_maps=bool(predictions) and shows_heat_maps(study, source),
            history=source.history,
            hardware=source.hardware,
            by_role=(
                count_tables.by_role(study, prepared.cohort, source.folds) if source.folds else None
            ),
            selection=selection,
        )
        files = page.files()
        if study.report.images:
            builder = GalleryBuilder(context, prepared, source)
            gallery = builder.build(predictions, classes, selection, evaluation)
            files[layout.CASES] = gallery.render(study.description).encode()
        return StageOutput(files)

    # It shows more of the earlier stages than their results cover, so it follows their keys too.
    keys = [context.folder.current[name]["key"] for name in ("prepare", "select")]
    with terminal.timed("Reporting"):
        run_stage(context, REPORT, make, [__version__, keys, source.methods, verdict, notes])

    if not evaluation.metrics.empty:
        if study.split.protocol == "paper" and evaluation.audit:
            terminal.print_table(
                "As in the paper", tables.metric_table(evaluation.metrics, f"auroc{POOLED}")
            )
        terminal.print_table("Class", tables.metric_table(evaluation.metrics, "auroc"))
        terminal.print(
            tables.classes_in_mean(evaluation.metrics, "auroc"),
            tables.mean_of_seeds_sentence(evaluation.metrics),
        )
        _print_clinical_figures(context, evaluation)
    terminal.print(verdict.headline, style="bold red" if verdict.alarming else "bold")
    terminal.print(*(f"- {point}" for point in verdict.points), study.description, source.design)
    terminal.print(*notes)
    root = context.folder.root
    terminal.print(f"Report: {root.path_of(layout.REPORT)}")
    if study.report.images:
        terminal.print(f"Cases, with patients' images and ids: {root.path_of(layout.CASES)}")


def _print_clinical_figures(context: Context, evaluation: Evaluation) -> None:
    """The sites and the operating point, for a study that asks for them."""
    study, terminal = context.study, context.terminal
    if evaluation.sites is not None:
        name = MEAN if study.classes[1:] else study.classes[0]
        rows = evaluation.sites[evaluation.sites["class"] == name]
        terminal.print_table("Held-out site", result_tables.site_table(rows))
    if study.evaluation != EvaluationSettings():
        terminal.print(*describe_operating_point(study, evaluation.metrics))


def print_preparation_summary(context: Context, prepared: PreparedImages) -> None:
    context.terminal.print_table(
        "Images", tables.format_counts(count_tables.by_source(prepared.images))
    )
    context.terminal.print(*data_notes(context.study, prepared.images))
    context.terminal.print(f"Images: {context.folder.root.path_of(layout.IMAGES)}")


def print_selection_summary(context: Context, prepared: PreparedImages, folds: list[Fold]) -> None:
    study, terminal = context.study, context.terminal
    by_role = count_tables.by_role(study, prepared.cohort, folds)
    terminal.print_table("Rarest finding", tables.format_counts(by_role))
    terminal.print(
        methods.describe_design(study, prepared.images), *split_notes(study, prepared.cohort, folds)
    )
    terminal.print(f"Splits: {context.folder.root.path_of(layout.SPLITS)}")


def _largest_classes(context: Context, prepared: PreparedImages) -> dict[str, int]:
    """The classes that get plots, with their columns, in the study's order."""
    sizes_C = (prepared.cohort.labels_NC == 1).sum(axis=0)
    columns = np.sort(np.argsort(-sizes_C, kind="stable")[:MAX_CLASSES_WITH_PLOTS]).tolist()
    return {context.study.classes[column]: column for column in columns}


def _selection_by_class(
    context: Context, prepared: PreparedImages, fold: Fold
) -> dict[str, pd.DataFrame]:
    """What VarPEDIS did with a fold's candidates, for each class in which it left some out."""
    table = pd.DataFrame(fold.selection._asdict())
    table = table.rename(columns=lambda name: name.removesuffix("_N"))
    table["bucket"] = table["bucket"].where(table["bucket"] >= 0)
    # Under the paper's protocol, selection also kept what then became validation and test.
    table["selected"] |= fold.roles_N != Role.train
    names = [*context.study.classes, tables.NO_CLASS]
    by_class: dict[str, pd.DataFrame] = {}
    for number, rows in table.groupby(prepared.cohort.primary_class_N):
        candidates = rows.dropna(subset="similarity")
        if not candidates["selected"].all() and len(by_class) < MAX_CLASSES_WITH_PLOTS:
            by_class[names[number]] = candidates
    return by_class

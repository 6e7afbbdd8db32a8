"""Report: everything on one page, and a summary in the terminal wherever a command stops."""

import pandas as pd

from cxr_ray.cohort.folds import Splits
from cxr_ray.report.tables import as_text
from cxr_ray.stages import counts
from cxr_ray.stages.context import Context
from cxr_ray.stages.prepare import IMAGES, Prepared
from cxr_ray.stages.select import SPLITS
from cxr_ray.stages.train import Trained
from cxr_ray.study.storage import key_of

REPORT = "report.html"


def report(
    context: Context, prepared: Prepared, splits: Splits, trained: Trained, metrics: pd.DataFrame
) -> None:
    study, folder = context.study, context.folder
    design = counts.design(study, prepared.images)
    notes = counts.split_notes(study, prepared.cohort, splits)
    notes += counts.data_notes(study, prepared.images)
    key = key_of(trained.key, study.description)
    if not folder.finished("report", key):
        from cxr_ray.report.page import render

        page = render(
            study=study,
            design=design,
            notes=notes,
            metrics=metrics,
            predictions=trained.predictions,
            history=trained.history,
            hardware=trained.hardware,
            by_source=counts.by_source(prepared.images),
            by_class=counts.by_class(study, prepared.images),
            by_role=counts.by_role(study, prepared.cohort, splits),
        )
        folder.files.write(REPORT, page.encode())
        folder.finish("report", key, [REPORT])
    context.terminal.results(metrics)
    context.terminal.say(study.description, design, *notes, f"Report: {folder.files.at(REPORT)}")


def tell_prepared(context: Context, prepared: Prepared) -> None:
    context.terminal.table("Images", as_text(counts.by_source(prepared.images)))
    notes = counts.data_notes(context.study, prepared.images)
    context.terminal.say(*notes, f"Images: {context.folder.files.at(IMAGES)}")


def tell_selected(context: Context, prepared: Prepared, splits: Splits) -> None:
    study, terminal = context.study, context.terminal
    terminal.table("Rarest finding", as_text(counts.by_role(study, prepared.cohort, splits)))
    terminal.say(
        counts.design(study, prepared.images),
        *counts.split_notes(study, prepared.cohort, splits),
        f"Splits: {context.folder.files.at(SPLITS)}",
    )

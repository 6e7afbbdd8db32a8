"""`report.html`: one file that opens offline."""

from collections.abc import Sequence

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cxr_ray.evaluation.predictions import Predictions
from cxr_ray.evaluation.summary import DRAWS
from cxr_ray.report.figures import learning_figure, roc_figure
from cxr_ray.report.tables import NO_TEST, TITLES, as_text, mean_note, metric_table
from cxr_ray.study.settings import Study


def render(
    *,
    study: Study,
    design: str,
    notes: Sequence[str],
    metrics: pd.DataFrame,
    predictions: Sequence[Predictions],
    history: pd.DataFrame,
    hardware: Sequence[str],
    by_source: pd.DataFrame,
    by_class: pd.DataFrame,
    by_role: pd.DataFrame,
) -> str:
    templates = Environment(
        loader=PackageLoader("cxr_ray.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(
        study=study,
        design=design,
        notes=notes,
        no_test=NO_TEST,
        draws=DRAWS,
        results=[
            (TITLES[metric], metric_table(metrics, metric), mean_note(metrics, metric))
            for metric in metrics["metric"].unique()
        ],
        curves=[(name, roc_figure(predictions, n)) for n, name in enumerate(study.classes)],
        learning=learning_figure(history),
        hardware=hardware,
        by_source=as_text(by_source),
        by_class=as_text(by_class),
        by_role=as_text(by_role),
    )

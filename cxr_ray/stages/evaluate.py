"""Evaluate: from test predictions to `metrics.csv`."""

import pandas as pd
import pyarrow as pa

from cxr_ray.evaluation.summary import summarise
from cxr_ray.stages.context import Context
from cxr_ray.stages.prepare import Prepared
from cxr_ray.stages.train import Trained
from cxr_ray.study.folder import STATE

METRICS, BY_RUN = "metrics.csv", "fold_metrics.csv"
EXACT = f"{STATE}/metrics.parquet"  # the CSV has class names escaped for spreadsheets


def evaluate(context: Context, prepared: Prepared, trained: Trained) -> pd.DataFrame:
    study, folder, files = context.study, context.folder, context.folder.files
    if not folder.finished("evaluate", trained.key):
        with context.terminal.bar("Evaluating", len(trained.predictions)) as bar:
            summary = summarise(
                trained.predictions,
                prepared.cohort.groups_N,
                study.classes,
                multiclass=study.task.kind == "multiclass",
                seed=study.split.seed,
                on_run=lambda: bar.advance(1),
            )
        metrics, by_run = (pa.Table.from_pandas(t, preserve_index=False) for t in summary)
        files.write_csv(METRICS, metrics)
        files.write_csv(BY_RUN, by_run)
        files.write_table(EXACT, metrics)
        folder.finish("evaluate", trained.key, [METRICS, BY_RUN, EXACT])
    return files.read_table(EXACT).to_pandas()

"""The stage `evaluate`: from predictions.parquet to the metrics and the audit.

It knows only that table and the table of images, and not what made the predictions.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from cxr_ray import __version__
from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import fold_numbers
from cxr_ray.evaluation.audit import (
    AUDIT_FILES,
    AuditedImages,
    AuditTables,
    ConfoundedAurocs,
    audit,
)
from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.predictions import Predictions, predictions_from_parquet
from cxr_ray.evaluation.shortcut_features import fit_shortcut_probes
from cxr_ray.evaluation.summary import NO_METRICS, summarise
from cxr_ray.finished.study import Evaluation, read_evaluation, typed_table_file
from cxr_ray.imaging.statistics import STATISTICS_VERSION, ImageStatistics
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.storage.tables import to_csv, to_parquet
from cxr_ray.study.layout import PREDICTIONS

EVALUATE = Stage(
    "evaluate", version=3, settings=("task", "split", "audit"), after=("prepare", "train")
)


def evaluate_predictions(context: Context, prepared: PreparedImages) -> Evaluation:
    # The stage is cheap, so each release runs it again, in case a metric was corrected.
    # It reads more of the images' table than the later stages do, so it follows that key too.
    inputs = [__version__, STATISTICS_VERSION, context.folder.current["prepare"]["key"]]
    files = run_stage(context, EVALUATE, partial(_make, context, prepared), inputs)["files"]
    return read_evaluation(
        lambda file: context.folder.read(EVALUATE.name, file) if file in files else None
    )


def read_predictions(context: Context, prepared: PreparedImages) -> list[Predictions]:
    data = context.folder.read("train", PREDICTIONS)
    return predictions_from_parquet(data, prepared.image_ids, len(context.study.classes))


def _make(context: Context, prepared: PreparedImages) -> StageOutput:
    study = context.study
    test = None  # A final model has no test set.
    if runs := read_predictions(context, prepared):
        test = AuditedImages(
            runs, BootstrapSamples.draw(runs, prepared.cohort.groups_N, study.split.seed)
        )
    tables = NO_METRICS._asdict()
    confounded = None
    if study.audit.enabled:
        audit_tables, confounded = _audit(context, prepared, test)
        tables |= dict(zip(AUDIT_FILES, audit_tables, strict=True))
    if test:
        multiclass = study.task.kind == "multiclass"
        with context.terminal.progress("Evaluating", len(runs)) as bar:
            metrics = summarise(
                *test,
                study.classes,
                multiclass=multiclass,
                confounded=confounded,
                on_run=bar.advance,
            )
        tables |= metrics._asdict()
    files = {}
    for name, table in tables.items():
        files[f"{name}.csv"] = to_csv(table)
        files[typed_table_file(name)] = to_parquet(
            pa.Table.from_pandas(table, preserve_index=False)
        )
    return StageOutput(files)


def _audit(
    context: Context, prepared: PreparedImages, test: AuditedImages | None
) -> tuple[AuditTables, ConfoundedAurocs]:
    """Without a test set, the probes still show what the data would teach a model."""
    study, cohort = context.study, prepared.cohort
    training = None
    if test and study.split.is_given:
        training_rows = np.flatnonzero(cohort.given_roles_N != Role.test)
        training = AuditedImages.for_probes(cohort, training_rows, study.split.seed)
    statistics = ImageStatistics.from_rows(
        prepared.load_cache().statistics.get(prepared.digests)[:]
    )
    with context.terminal.progress("Auditing", 2 * len(study.classes)) as bar:
        features = fit_shortcut_probes(
            prepared.used, cohort, statistics, fold_numbers(cohort, study.split)
        )
        bar.advance(len(study.classes))
        tables, confounded = audit(
            test or AuditedImages.for_probes(cohort, np.arange(len(cohort)), study.split.seed),
            study.classes,
            features,
            training=training,
            multiclass=study.task.kind == "multiclass",
            split_by_image=study.split.protocol == "paper",
            on_class=bar.advance,
        )
    return tables if test else tables.without_model(), confounded

"""The stage `evaluate`: from predictions.parquet to the metrics and the audit.

It knows only that table and the table of images, and not what made the predictions.
"""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray import __version__
from cxr_ray.catalog.seen_sets import sets_seen_by_weights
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
from cxr_ray.evaluation.by_site import summarise_sites
from cxr_ray.evaluation.decisions import decision_curves, operating_points
from cxr_ray.evaluation.label_review import rank_labels
from cxr_ray.evaluation.predictions import Predictions, predictions_from_parquet
from cxr_ray.evaluation.results import Evaluation
from cxr_ray.evaluation.shortcut_features import fit_shortcut_probes
from cxr_ray.evaluation.summary import NO_METRICS, summarise
from cxr_ray.evaluation.units import Units, join_into_cases
from cxr_ray.finished.study import read_evaluation, typed_table_file
from cxr_ray.imaging.statistics import STATISTICS_VERSION, ImageStatistics
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.storage.tables import to_csv, to_parquet
from cxr_ray.study.layout import PREDICTIONS

NO_CLEAN_TEST = "no clean test: the weights saw this set"
EVALUATE = Stage(
    "evaluate",
    version=6,
    settings=("task", "split", "evaluation", "audit", "network.trained_on"),
    after=("prepare", "train"),
)


def evaluate_predictions(context: Context, prepared: PreparedImages) -> Evaluation:
    # The stage is cheap, so each release runs it again, in case a metric was corrected.
    # It reads more than the earlier stages' results cover, so it follows their keys too.
    keys = [context.folder.current[name]["key"] for name in EVALUATE.after]
    inputs = [__version__, STATISTICS_VERSION, keys]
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
        tables |= _measure(context, prepared, test, confounded)
    files = {}
    for name, table in tables.items():
        files[f"{name}.csv"] = to_csv(table)
        files[typed_table_file(name)] = to_parquet(
            pa.Table.from_pandas(table, preserve_index=False)
        )
    return StageOutput(files)


def _measure(
    context: Context,
    prepared: PreparedImages,
    test: AuditedImages,
    confounded: ConfoundedAurocs | None,
) -> dict[str, pd.DataFrame]:
    """The tables that need a test set, by the names of their files."""
    study = context.study
    classes, samples = study.classes, test.samples
    multiclass = study.task.kind == "multiclass"
    runs = join_into_cases(test.runs, prepared.used, study.evaluation.unit, multiclass)
    with context.terminal.progress("Evaluating", len(runs)) as bar:
        tables = summarise(
            runs,
            samples,
            classes,
            multiclass=multiclass,
            confounded=confounded,
            prevalence_C=[study.evaluation.value("prevalence", name) for name in classes],
            on_run=bar.advance,
        )._asdict()
        tables["operating_points"] = operating_points(runs, classes)
        tables["decision_curve"] = decision_curves(runs, samples, classes, confounded or ())
        tables["label_review"] = rank_labels(test.runs, prepared.used, classes)
        if study.split.kind == "site":
            sites = study.split.test
            tables["sites"] = summarise_sites(runs, samples, classes, sites, multiclass, confounded)
    if sets_seen_by_weights(study, prepared.used):
        for name in tables.keys() & {"metrics", "sites"}:
            notes = tables[name]["note"].astype(object)
            tables[name]["note"] = (notes + "; ").fillna("") + NO_CLEAN_TEST
    return tables


def _audit(
    context: Context, prepared: PreparedImages, test: AuditedImages | None
) -> tuple[AuditTables, ConfoundedAurocs]:
    """Without a test set, the probes still show what the data would teach a model."""
    study, cohort = context.study, prepared.cohort
    training = None
    is_trained_here = not context.folder.current["train"].get("given_scores")
    if test and study.split.is_given and is_trained_here:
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
            units=Units.of_images(prepared.used, study.evaluation.unit),
            multiclass=study.task.kind == "multiclass",
            split_by_image=study.split.protocol == "paper",
            on_class=bar.advance,
        )
    return tables if test else tables.without_model(), confounded

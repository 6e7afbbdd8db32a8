"""Scores the best and the starting settings, once, on the patients who were set aside."""

import numpy as np
import pandas as pd

from cxr_ray import pipeline
from cxr_ray.catalog.patients import patient_keys
from cxr_ray.cluster.calls import call_in_worker
from cxr_ray.cohort.selection import select_training_images
from cxr_ray.cohort.splits import selection_rng
from cxr_ray.comparison import compare
from cxr_ray.evaluation.differences import paired_differences
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context
from cxr_ray.stages.training.runs import TrainingData
from cxr_ray.study.old_formats import SETTINGS_THAT_FOLDERS_KEEP
from cxr_ray.study.settings import Study
from cxr_ray.tuning.plan import SearchPlan, Settings
from cxr_ray.tuning.workers import probe_scores


def study_after_search(plan: SearchPlan, prepared: PreparedImages, settings: Settings) -> Study:
    """The study with these settings, and with the patients that the search saw in `split.searched`.

    It lists patients and not groups, since the names of groups change with the sources.
    """
    study = plan.study(settings)
    searched_groups = set(prepared.used["group"][~plan.holdout_mask])
    searched = prepared.images[prepared.images["group"].isin(searched_groups)]
    patients = tuple(sorted({*study.split.searched, *patient_keys(searched)}))
    return study.model_copy(update={"split": study.split.model_copy(update={"searched": patients})})


def compare_by_fine_tuning(
    context: Context,
    prepared: PreparedImages,
    plan: SearchPlan,
    winner: Settings,
    address: str | None,
) -> pd.DataFrame:
    """Run two ordinary studies, with audit and report, in the folders `start` and `best`."""
    names = {}
    for name, settings in (("start", {}), ("best", winner)):
        values = study_after_search(plan, prepared, settings).model_dump()
        for setting in SETTINGS_THAT_FOLDERS_KEEP:  # If unset, an older folder keeps its values.
            values["train"][setting] = getattr(plan.base.train, setting)
        if not plan.base.split.is_given:
            values["split"] |= {"kind": "rest", "repeats": 1}
        out = context.folder.root.path_of(name)
        with context.terminal.progress(f"Training the {name} settings", 1):
            pipeline.run(values, out, address=address, update=True, quiet=True)
        names[out] = name
    table = compare(list(names), classes=plan.classes, quiet=True)
    return table.assign(run=table["run"].map(names))


def compare_by_probe(
    context: Context, prepared: PreparedImages, plan: SearchPlan, winner: Settings
) -> pd.DataFrame:
    columns = list(plan.metric.overall)
    labels_NC = prepared.cohort.labels_NC[:, columns]
    all_scores = [_probe_scores(context, prepared, plan, settings) for settings in ({}, winner)]
    rows = np.flatnonzero(plan.holdout_mask)
    models = {
        name: [Predictions.without_decisions(RunId(), rows, labels_NC, scores_NC[:, columns])]
        for name, scores_NC in zip(("start", "best"), all_scores, strict=True)
    }
    return paired_differences(models, prepared.used, plan.classes, seed=context.study.split.seed)


def _probe_scores(
    context: Context, prepared: PreparedImages, plan: SearchPlan, settings: Settings
) -> np.ndarray:
    """A probe's scores for the holdout images."""
    cluster = context.cluster
    data = plan.training_data(plan.study(settings), prepared.cohort, tuple(prepared.digests))
    selected_N = call_in_worker(cluster, _select, plan, data)
    arguments = (data, selected_N, plan.holdout_mask, cluster.place(1, cpus=1))
    return call_in_worker(cluster, probe_scores, *arguments)


def _select(plan: SearchPlan, data: TrainingData) -> np.ndarray:
    study = data.study
    embeddings_ND = plan.variant(study).cache.embeddings.get(data.digests)[:]
    return select_training_images(
        data.cohort, embeddings_ND, ~plan.holdout_mask, study.select, selection_rng(study.split)
    ).selected_N

"""The only look at the patients who were set aside: the winner, and the starting settings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cxr_ray import pipeline
from cxr_ray.cluster.calls import iterate_in_worker
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.folds import select_training, selection_rng
from cxr_ray.comparison import compare
from cxr_ray.evaluation.differences import differences
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.probes import embedding_scores, standardised
from cxr_ray.stages.preparing.stage import Prepared
from cxr_ray.stages.survey import patient_keys
from cxr_ray.study.settings import Study
from cxr_ray.study.store import Shelf
from cxr_ray.tuning.plan import Plan, Settings

START, BEST = "start", "best"


def with_searched(study: Study, prepared: Prepared, aside_N: np.ndarray) -> Study:
    """By patient and not by group, whose name could change when sources are added."""
    images = prepared.images
    searched = images[images["group"].isin(set(prepared.used["group"][~aside_N]))]
    patients = tuple(sorted({*study.split.searched, *patient_keys(searched)}))
    split = study.split.model_copy(update={"searched": patients})
    return study.model_copy(update={"split": split})


def by_fine_tuning(
    prepared: Prepared, plan: Plan, aside_N: np.ndarray, winner: Settings, address: str | None
) -> pd.DataFrame:
    """Two ordinary studies, each with its audit and report, in folders of their own."""
    context, folders = prepared.context, {}
    for name, settings in ((START, {}), (BEST, winner)):
        values = with_searched(plan.study(settings), prepared, aside_N).model_dump()
        if not plan.base.split.is_given:
            values["split"] |= {"kind": "rest", "repeats": 1}
        with context.terminal.bar(f"Training the {name} settings", 1):
            result = pipeline.run(
                values, context.folder.files.at(name), address=address, update=True, quiet=True
            )
        folders[str(result.folder)] = name
    table = compare(list(folders), classes=plan.classes, quiet=True)
    return table.assign(run=table["run"].map(folders))


def by_probe(prepared: Prepared, plan: Plan, aside_N: np.ndarray, winner: Settings) -> pd.DataFrame:
    context, studies = prepared.context, [plan.study(settings) for settings in ({}, winner)]
    arms = [(study, plan.stock(study).embeddings) for study in studies]
    scores = iterate_in_worker(
        context.cluster, _probe_scores, arms, prepared.cohort, prepared.digests, aside_N
    )
    columns = list(plan.yardstick.whole)
    rows_N, labels_NC = np.flatnonzero(aside_N), prepared.cohort.labels_NC[:, columns]
    models = {
        name: [Predictions.of_scores(RunId(0, 0, 0), rows_N, labels_NC, scores_NC[:, columns])]
        for name, scores_NC in zip((START, BEST), scores, strict=True)
    }
    return differences(models, prepared.used, plan.classes, seed=context.study.split.seed)


def _probe_scores(
    arms: list[tuple[Study, Shelf]], cohort: Cohort, digests: list[str], aside_N: np.ndarray
) -> Iterator[np.ndarray]:
    for study, shelf in arms:
        embeddings_ND = shelf.get(digests)[:]
        rng = selection_rng(study.split)
        selected_N = select_training(cohort, embeddings_ND, ~aside_N, study.select, rng).selected_N
        yield embedding_scores(standardised(embeddings_ND), cohort.labels_NC, selected_N, aside_N)

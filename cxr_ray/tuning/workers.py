"""What a search's processes do: one selects, with FAISS, and the others probe or fine-tune."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cxr_ray.cluster.jobs import JobProgress, ReportProgress
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.folds import select_training, selection_rng
from cxr_ray.evaluation.predictions import RunId
from cxr_ray.evaluation.probes import embedding_scores, standardised
from cxr_ray.stages.training.runs import Grid, Run
from cxr_ray.study.storage import Folder
from cxr_ray.study.store import Shelf
from cxr_ray.tuning.plan import FOLDS, Plan, Settings


class Shared(NamedTuple):
    plan: Plan
    files: Folder  # with each job's selection


class Selector:
    """Gives the images that some settings select, in the training part of the first folds."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __call__(self, settings: Settings, folds: int) -> np.ndarray:
        plan, study = self._plan, self._plan.study(settings)
        embeddings_ND = None
        if study.select.method != "all":
            embeddings_ND = _embeddings(plan.stock(study).embeddings, plan.digests, False)
        selections = []
        for fold in range(folds):
            rng = selection_rng(study.split, fold=fold)
            selections.append(
                select_training(plan.cohort, embeddings_ND, plan.folds_N != fold, study.select, rng)
            )
        return np.array([selection.selected_N for selection in selections])


def probe(
    shared: Shared, job: dict[str, Any], placement: Placement, report: ReportProgress
) -> float:
    plan = shared.plan
    shelf = plan.stock(plan.study(job["settings"])).embeddings
    features_ND = _embeddings(shelf, plan.digests, True)
    selected_FN = shared.files.read_array(job["selection"])
    with threadpool_limits(placement.threads):
        scores = [
            embedding_scores(features_ND, plan.cohort.labels_NC, selected_N, plan.folds_N == fold)
            for fold, selected_N in zip(range(FOLDS), selected_FN, strict=True)
        ]
    return plan.auroc(scores)


def fine_tune(
    shared: Shared, job: dict[str, Any], placement: Placement, report: ReportProgress
) -> float:
    """The value is that of the epoch that a run would keep."""
    from cxr_ray.learning.hardware import release_gpu_memory
    from cxr_ray.learning.loop import Snapshot, fit  # only these workers import PyTorch
    from cxr_ray.learning.schedule import best_epoch
    from cxr_ray.stages.training.one_run import set_up

    plan, study = shared.plan, shared.plan.study(job["settings"])
    stock, (selected_N,) = plan.stock(study), shared.files.read_array(job["selection"])
    rows = [np.flatnonzero(mask_N) for mask_N in (selected_N, plan.folds_N == 0, plan.folds_N < 0)]
    run = Run(RunId(0, 0, 0), "", *rows)
    grid = Grid(
        study, stock.weights, shared.files, stock.pixels, plan.digests, plan.cohort, "", [run]
    )
    training = set_up(grid, run, placement)
    hardware = str(training.network.hardware)
    values: list[float] = []
    unreported: list[tuple[float, float]] = []

    def on_epoch(snapshot: Snapshot) -> None:
        epochs = sum(phase.epochs for phase in training.recipe.phases)
        history = snapshot.history
        unreported.append((len(history) / epochs, values[history.index(best_epoch(history))]))

    def on_progress(epochs_done: float) -> None:
        if unreported:  # only once the next epoch has begun: a finished training is never stopped
            share, auroc = unreported.pop()
            report(JobProgress(share, hardware, auroc - job["cost"]))
        elif not values:
            report(JobProgress(0, hardware))

    def on_validation(logits_NC: Any) -> None:
        values.append(plan.auroc([training.objective.scores(logits_NC.double()).numpy()]))

    fit(replace(training, on_validation=on_validation, on_epoch=on_epoch, on_progress=on_progress))
    release_gpu_memory()
    return unreported[-1][1]


@lru_cache(maxsize=1)
def _embeddings(shelf: Shelf, digests: tuple[str, ...], standardise: bool) -> np.ndarray:
    """The last ones stay in the process, for its next trial."""
    embeddings_ND = shelf.get(digests)[:]
    return standardised(embeddings_ND) if standardise else embeddings_ND

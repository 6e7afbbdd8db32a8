"""What a search's processes do: one selects, with FAISS, and the others probe or fine-tune."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cxr_ray.cohort.folds import SELECTION, select_training
from cxr_ray.evaluation.predictions import RunId
from cxr_ray.evaluation.probes import EMBEDDING_PENALTY, ridge_scores, standardised
from cxr_ray.stages.runs import Grid, Run
from cxr_ray.study.settings import Study
from cxr_ray.study.storage import Folder, key_of
from cxr_ray.tuning.plan import FOLDS, Plan, Settings

Report = Callable[[float, float], None]


class Shared(NamedTuple):
    plan: Plan
    files: Folder  # with each job's selection


class Selector:
    """Gives the images that some settings select, in the training part of the first folds."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __call__(self, settings: Settings, folds: int) -> np.ndarray:
        plan, study = self._plan, self._plan.study(settings)
        embeddings_ND = None if study.select.method == "all" else _embeddings(plan, study, False)
        selections = []
        for fold in range(folds):
            rng = np.random.default_rng([study.split.seed, SELECTION, 0, fold])
            selections.append(
                select_training(plan.cohort, embeddings_ND, plan.folds_N != fold, study.select, rng)
            )
        return np.array([selection.selected_N for selection in selections])


def probe(shared: Shared, job: dict[str, Any], threads: int, report: Report) -> float:
    plan = shared.plan
    features_ND, labels_NC = (
        _embeddings(plan, plan.study(job["settings"]), True),
        plan.cohort.labels_NC,
    )
    selected_FN = shared.files.read_array(job["selection"])
    with threadpool_limits(threads):
        scores = [
            ridge_scores(
                features_ND[selected_N],
                labels_NC[selected_N],
                features_ND[plan.folds_N == fold],
                EMBEDDING_PENALTY,
            )
            for fold, selected_N in zip(range(FOLDS), selected_FN, strict=True)
        ]
    return plan.auroc(scores)


def fine_tune(shared: Shared, job: dict[str, Any], threads: int, report: Report) -> float:
    """The value is that of the epoch that a run would keep."""
    from cxr_ray.learning.loop import Snapshot, fit  # only these workers import PyTorch
    from cxr_ray.learning.schedule import best_epoch
    from cxr_ray.stages.one_run import set_up

    plan, study = shared.plan, shared.plan.study(job["settings"])
    stock, (selected_N,) = plan.stock(study), shared.files.read_array(job["selection"])
    rows = [np.flatnonzero(mask_N) for mask_N in (selected_N, plan.folds_N == 0, plan.folds_N < 0)]
    run = Run(RunId(0, 0, 0), "", *rows)
    grid = Grid(
        study, stock.weights, shared.files, stock.pixels, plan.digests, plan.cohort, "", [run]
    )
    training = set_up(grid, run, threads)
    values: list[float] = []
    unreported: list[tuple[float, float]] = []

    def on_epoch(snapshot: Snapshot) -> None:
        epochs = sum(phase.epochs for phase in training.recipe.phases)
        history = snapshot.history
        unreported.append((len(history) / epochs, values[history.index(best_epoch(history))]))

    def on_progress(epochs_done: float) -> None:
        if unreported:  # only once the next epoch has begun: a finished training is never stopped
            share, auroc = unreported.pop()
            report(share, auroc - job["cost"])

    def on_validation(logits_NC: Any) -> None:
        values.append(plan.auroc([training.objective.scores(logits_NC.double()).numpy()]))

    fit(replace(training, on_validation=on_validation, on_epoch=on_epoch, on_progress=on_progress))
    return unreported[-1][1]


_KEPT: dict[tuple[str, bool], np.ndarray] = {}


def _embeddings(plan: Plan, study: Study, standardise: bool) -> np.ndarray:
    """The last ones stay in the process, for its next trial."""
    shelf = plan.stock(study).embeddings
    if (key := (key_of(shelf.folder.path, plan.digests), standardise)) not in _KEPT:
        embeddings_ND = shelf.get(plan.digests)[:]
        _KEPT.clear()
        _KEPT[key] = standardised(embeddings_ND) if standardise else embeddings_ND
    return _KEPT[key]

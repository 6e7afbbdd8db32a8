"""What a search's workers do. One selects with FAISS, and the others fit probes or fine-tune."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cxr_ray.cluster.jobs import JobProgress, ReportProgress
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.selection import select_training_images
from cxr_ray.cohort.splits import selection_rng
from cxr_ray.evaluation.predictions import RunId
from cxr_ray.evaluation.probes import embedding_probe_scores, standardise
from cxr_ray.stages.training.runs import TrainingData, TrainingRun
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.tables import from_npy
from cxr_ray.tuning.plan import SearchPlan, Settings


class TrialJob(NamedTuple):
    trial: int
    settings: Settings
    cost: float  # what `tune.image_cost` takes off its objective
    # The selected images go through a file, since Tune keeps every job in memory.
    folder: Folder
    selection_file: str

    def read_selection(self) -> np.ndarray:
        return from_npy(self.folder.read(self.selection_file))


def select_for_trial(plan: SearchPlan, settings: Settings, folds: int) -> np.ndarray:
    """For each of the first folds, a mask of the training images that these settings select."""
    study = plan.study(settings)
    embeddings_ND = None
    if study.select.method != "all":
        embeddings_ND = _embeddings(plan.variant(study).cache.embeddings, plan.digests, False)
    masks = []
    for fold in range(folds):
        rng = selection_rng(study.split, fold=fold)
        selection = select_training_images(
            plan.cohort, embeddings_ND, plan.folds_N != fold, study.select, rng
        )
        masks.append(selection.selected_N)
    return np.array(masks)


def probe(plan: SearchPlan, job: TrialJob, placement: Placement, report: ReportProgress) -> float:
    features_ND = _embeddings(
        plan.variant(plan.study(job.settings)).cache.embeddings, plan.digests, True
    )
    with threadpool_limits(placement.threads):
        scores_by_fold = [
            embedding_probe_scores(
                features_ND, plan.cohort.labels_NC, selected_N, plan.folds_N == fold
            )
            for fold, selected_N in enumerate(job.read_selection())
        ]
    return plan.auroc(scores_by_fold)


def fine_tune(
    plan: SearchPlan, job: TrialJob, placement: Placement, report: ReportProgress
) -> float:
    """Returns the validation AUROC of the epoch that a study would keep."""
    from cxr_ray.learning.hardware import release_gpu_memory  # Only these workers import PyTorch.
    from cxr_ray.learning.loop import fit
    from cxr_ray.learning.schedule import best_epoch
    from cxr_ray.stages.training.worker import set_up_training

    study = plan.study(job.settings)
    cache, weights = plan.variant(study)
    (selected_N,) = job.read_selection()
    run = TrainingRun(
        RunId(), "", np.flatnonzero(selected_N), np.flatnonzero(plan.folds_N == 0), np.empty(0)
    )
    training = set_up_training(
        TrainingData(study, weights, cache.pixels, plan.digests, plan.cohort), run, placement
    )
    hardware = str(training.network.hardware)
    max_epochs = sum(phase.epochs for phase in training.recipe.phases)
    to_probabilities = training.criterion.to_probabilities
    aurocs: list[float] = []
    unsent = [JobProgress(0, hardware)]

    def after_epoch(checkpoint: Any) -> None:
        history = checkpoint.history
        best_auroc = aurocs[history.index(best_epoch(history))]
        unsent.append(JobProgress(len(history) / max_epochs, hardware, best_auroc - job.cost))

    def after_step(epochs_done: float) -> None:
        # An epoch is reported once the next has begun, so ASHA never stops a finished trial.
        if unsent:
            report(unsent.pop())

    training.on_validation = lambda logits_NC: aurocs.append(
        plan.auroc([to_probabilities(logits_NC.double()).numpy()])
    )
    training.on_epoch = after_epoch
    training.on_step = after_step
    history = fit(training)
    release_gpu_memory()
    return aurocs[history.index(best_epoch(history))]


@lru_cache(maxsize=1)
def _embeddings(cache: ArrayCache, digests: tuple[str, ...], standardised: bool) -> np.ndarray:
    """The last ones stay in the process, for its next trial."""
    embeddings_ND = cache.get(digests)[:]
    return standardise(embeddings_ND) if standardised else embeddings_ND

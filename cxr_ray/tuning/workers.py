"""What a search's workers do. One selects with FAISS, and the others fit probes or fine-tune."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cxr_ray.cluster.jobs import JobProgress, ReportProgress
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.selection import select_training_images
from cxr_ray.cohort.splits import selection_rng
from cxr_ray.evaluation.predictions import RunId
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
        embeddings_ND = _embeddings(plan.variant(study).cache.embeddings, plan.digests)
    masks = []
    for fold in range(folds):
        rng = selection_rng(study.split, fold=fold)
        selection = select_training_images(
            plan.cohort, embeddings_ND, plan.folds_N != fold, study.select, rng
        )
        masks.append(selection.selected_N)
    return np.array(masks)


def probe(plan: SearchPlan, job: TrialJob, placement: Placement, report: ReportProgress) -> float:
    data = plan.training_data(plan.study(job.settings), plan.cohort, plan.digests)
    scores_by_fold = [
        probe_scores(data, selected_N, plan.folds_N == fold, placement)
        for fold, selected_N in enumerate(job.read_selection())
    ]
    return plan.auroc(scores_by_fold)


def probe_scores(
    data: TrainingData, train_N: np.ndarray, test_N: np.ndarray, placement: Placement
) -> np.ndarray:
    """The scores of the recipe `probe`, at its default penalty."""
    import torch

    from cxr_ray.learning.criteria import CRITERIA
    from cxr_ray.learning.probe import ProbeSettings, fit_probe
    from cxr_ray.learning.ridge import ROWS_PER_CHUNK
    from cxr_ray.stages.training.fitting import start_hardware
    from cxr_ray.stages.training.inputs import grid_inputs, make_dataset

    criterion = CRITERIA[data.study.task.kind]
    rows = np.flatnonzero(train_N)
    train = make_dataset(data, rows, grid_inputs(data, rows), for_training=True)
    device = start_hardware(data, placement).image_device
    fitted = fit_probe(criterion, train, ProbeSettings(), device)
    test = grid_inputs(data, np.flatnonzero(test_N))
    starts = range(0, len(test), ROWS_PER_CHUNK)
    logits = [fitted(torch.from_numpy(test[n : n + ROWS_PER_CHUNK])) for n in starts]
    return criterion.to_probabilities(torch.cat(logits).double()).numpy()


def fine_tune(
    plan: SearchPlan, job: TrialJob, placement: Placement, report: ReportProgress
) -> float:
    """Returns the network's validation AUROC, at the epoch that a study would keep."""
    from cxr_ray.learning.hardware import release_gpu_memory
    from cxr_ray.learning.loop import fit
    from cxr_ray.learning.schedule import best_epoch
    from cxr_ray.stages.training.fitting import set_up_training, start_hardware

    study = plan.study(job.settings)
    data = plan.training_data(study, plan.cohort, plan.digests)
    (selected_N,) = job.read_selection()
    if not study.recipe.phases:
        return plan.auroc([probe_scores(data, selected_N, plan.folds_N == 0, placement)])
    run = TrainingRun(
        RunId(), "", np.flatnonzero(selected_N), np.flatnonzero(plan.folds_N == 0), np.empty(0)
    )
    training = set_up_training(data, run, start_hardware(data, placement))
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
def _embeddings(cache: ArrayCache, digests: tuple[str, ...]) -> np.ndarray:
    """The worker keeps the embeddings that it last read, for its next trial."""
    return cache.get(digests)[:]

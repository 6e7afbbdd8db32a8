"""The stage `train`: train the missing runs, and write predictions.parquet and history.csv."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cxr_ray.cluster.calls import map_in_workers, reuses_workers
from cxr_ray.cluster.jobs import JobOutcome, JobProgress
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.splits import Fold
from cxr_ray.errors import RunError
from cxr_ray.evaluation.predictions import Predictions, RunId, predictions_to_parquet
from cxr_ray.report.tables import count_of
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.stages.training import runs as planning
from cxr_ray.stages.training.amending import store_thresholds
from cxr_ray.stages.training.runs import TrainingData, TrainingRun
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Manifest
from cxr_ray.storage.tables import from_npy, to_csv
from cxr_ray.study.layout import HISTORY, PREDICTIONS, run_manifests
from cxr_ray.study.old_formats import upgrade_run
from cxr_ray.study.run_folder import RunFolder

TRAIN: Stage = Stage("train", version=2, after=("prepare", "select"))


def train(context: Context, prepared: PreparedImages, folds: list[Fold]) -> list[TrainingRun]:
    study, folder = context.study, context.folder
    common_key = planning.common_key(context, prepared)
    runs = planning.plan_runs(study, prepared.cohort, folds, common_key)
    if run_manifests(folder.published).keys() - {run.name for run in runs}:
        folder.outdate("holds runs from other settings, images, weights or versions")
    if missing := [run for run in runs if not folder.find(run.name, run.key)]:
        # Models that are averaged must name the same study, also if an older version made some.
        finished = list(run_manifests(folder.current).values())
        _train_runs(
            context, prepared, runs, missing, finished[0]["study_id"] if finished else common_key
        )

    store_thresholds(context, prepared, runs)
    manifests = manifests_of(folder, runs)
    for manifest in manifests.values():
        context.terminal.note_device("Training", manifest["hardware"])
    multiclass = study.task.kind == "multiclass"

    def predictions_of(run: TrainingRun) -> Predictions:
        manifest = manifests[run.id]
        (file,) = manifest["files"].keys() - {run.model_file, run.validation_file}
        scores_NC = from_npy(folder.read(run.name, file))
        labels_NC = prepared.cohort.labels_NC[run.test_rows]
        return Predictions.from_thresholds(
            run.id, run.test_rows, labels_NC, scores_NC, manifest["thresholds"], multiclass
        )

    def make() -> StageOutput:
        predictions = list(map(predictions_of, runs))
        table = predictions_to_parquet(predictions, prepared.image_ids, study.classes)
        return StageOutput({PREDICTIONS: table, HISTORY: to_csv(planning.history_table(manifests))})

    # A damaged run is trained again under the same key, and its history then shows that it is new.
    inputs = [(m["key"], m["history"], m["thresholds"]) for m in manifests.values()]
    run_stage(context, TRAIN, make, inputs)
    return runs


def manifests_of(folder: RunFolder, runs: list[TrainingRun]) -> dict[RunId, Manifest]:
    return {run.id: upgrade_run(folder.current[run.name]) for run in runs}


def _train_runs(
    context: Context,
    prepared: PreparedImages,
    runs: list[TrainingRun],
    missing: list[TrainingRun],
    study_id: str,
) -> None:
    study, folder, cluster = context.study, context.folder, context.cluster
    folder.has_worked = True
    pixels = prepared.load_cache().pixels
    grids, views = _run_frozen_network(context, prepared, missing)
    data = TrainingData(
        study,
        context.weights,
        pixels,
        tuple(prepared.digests),
        prepared.cohort,
        grids,
        views,
        image_digests=prepared.used[["digest", "pixel_digest"]],
        inherited_digests=frozenset(prepared.history.digests),
        has_unknown_ancestor=bool(prepared.history.unknown_models),
    )

    def place() -> Placement:
        # On CPUs the number of threads decides the rounding, so it must not change on a resume.
        count = len(runs) if cluster.device() == "cpu" else len(missing)
        workers = study.resources.workers if study.recipe.phases else 1
        return cluster.place_training(count, planning.training_demand(study), count, workers)

    shared = (data, folder.root, study_id, missing)
    title = f"Training {count_of(len(runs), 'run')}"
    with context.terminal.progress(title, len(runs), completed=len(runs) - len(missing)) as bar:
        errors: dict[int, str | None] = {}
        if study.recipe.phases or not reuses_workers(cluster):
            errors = _run_as_trials(context, shared, len(missing), place, bar.advance)
        else:  # A trial's new process would take longer to start than a probe takes to fit.
            placement = place() if cluster.device() == "cpu" else cluster.place(1)
            work = partial(_work, placement=placement, report=lambda progress: None)
            for _ in map_in_workers(cluster, work, shared, range(len(missing)), placement):
                bar.advance()
        if failed := [n for n, run in enumerate(missing) if not folder.find(run.name, run.key)]:
            cause = (
                errors.get(failed[0]) or "it left no result; every node must share the run folder"
            )
            raise RunError(
                f"{len(failed)} of {len(runs)} runs failed. The first is {missing[failed[0]].id}: "
                f"{cause}\nFinished runs are kept, and the same command tries the others again."
            )


def _run_as_trials(
    context: Context,
    shared: Any,
    count: int,
    place: Callable[[], Placement],
    advance: Callable[[float], None],
) -> dict[int, str | None]:
    """Returns each run's error, or None."""
    from cxr_ray.cluster.trials import TrialRunner  # Ray Tune is slow to import.

    shares_done = [0.0] * count
    errors: dict[int, str | None] = {}

    def on_progress(number: int, progress: JobProgress) -> None:
        context.terminal.note_device("Training", progress.hardware)
        advance(progress.share_done - shares_done[number])
        shares_done[number] = progress.share_done

    def on_end(number: int, outcome: JobOutcome) -> None:
        errors[number] = outcome.error
        advance(1 - shares_done[number])

    TrialRunner(context.cluster, _work, shared, place, on_progress, on_end).run(range(count))
    return errors


def _run_frozen_network(
    context: Context, prepared: PreparedImages, runs: list[TrainingRun]
) -> tuple[ArrayCache | None, tuple[ArrayCache, ...]]:
    """Do the work that all the runs share. Returns where its grid features and its views are."""
    if not (context.study.has_probe or context.study.shared_stages):
        return None, ()
    rows = np.unique(np.concatenate([run.possible_train_rows for run in runs]))
    prepared.preparer.fill_for_training(prepared.digests, [prepared.digests[row] for row in rows])
    plan = prepared.preparer.training_pass
    return plan.grids, tuple(plan.views.values())


def _work(shared: Any, number: int, placement: Placement, report: Any) -> None:
    from cxr_ray.stages.training.worker import train_and_store  # Only workers import PyTorch.

    data, root, study_id, runs = shared
    train_and_store(data, root, study_id, runs[number], placement, report)

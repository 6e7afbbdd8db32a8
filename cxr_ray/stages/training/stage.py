"""The stage `train`: train the missing runs, and write predictions.parquet and history.csv."""

from typing import Any

from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.splits import Fold
from cxr_ray.errors import RunError
from cxr_ray.evaluation.predictions import Predictions, RunId, predictions_to_parquet
from cxr_ray.evaluation.thresholds import decide
from cxr_ray.model_file import read_metadata, with_metadata
from cxr_ray.report.tables import count_of
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.stages.training import runs as planning
from cxr_ray.stages.training.runs import TrainingData, TrainingRun
from cxr_ray.storage.folder import Manifest
from cxr_ray.storage.tables import from_npy, to_csv
from cxr_ray.study.layout import HISTORY, PREDICTIONS, run_manifests
from cxr_ray.study.old_formats import upgrade_run
from cxr_ray.study.run_folder import RunFolder

TRAIN: Stage = Stage("train", version=1, after=("prepare", "select"))


def train(context: Context, prepared: PreparedImages, folds: list[Fold]) -> list[TrainingRun]:
    study, folder = context.study, context.folder
    common_key = planning.common_key(context, prepared)
    runs = planning.plan_runs(folds, study.train.seeds, common_key)
    if run_manifests(folder.published).keys() - {run.name for run in runs}:
        folder.outdate("holds runs from other settings, images, weights or versions")
    if missing := [run for run in runs if not folder.find(run.name, run.key)]:
        # Models that are averaged must name the same study, also if an older version made some.
        finished = list(run_manifests(folder.current).values())
        _train_runs(
            context, prepared, runs, missing, finished[0]["study_id"] if finished else common_key
        )

    manifests = manifests_of(folder, runs)
    for manifest in manifests.values():
        context.terminal.note_device("Training", manifest["hardware"])
    scores_files = [
        next(f for f in manifests[run.id]["files"] if f.endswith(".npy")) for run in runs
    ]

    def make() -> StageOutput:
        predictions = []
        for run, file in zip(runs, scores_files, strict=True):
            scores_NC = from_npy(folder.read(run.name, file))
            predicted_NC = decide(
                scores_NC, manifests[run.id]["thresholds"], study.task.kind == "multiclass"
            )
            labels_NC = prepared.cohort.labels_NC[run.test_rows]
            predictions.append(
                Predictions(run.id, run.test_rows, labels_NC, scores_NC, predicted_NC)
            )
        table = predictions_to_parquet(predictions, prepared.image_ids, study.classes)
        return StageOutput({PREDICTIONS: table, HISTORY: to_csv(planning.history_table(manifests))})

    # A damaged run is trained again under the same key, and its history then shows that it is new.
    run_stage(context, TRAIN, make, [(run.key, manifests[run.id]["history"]) for run in runs])
    return runs


def manifests_of(folder: RunFolder, runs: list[TrainingRun]) -> dict[RunId, Manifest]:
    return {run.id: upgrade_run(folder.current[run.name]) for run in runs}


def store_cautions(folder: RunFolder, runs: list[TrainingRun], cautions: list[str]) -> None:
    """Write what the audit found into each model's file, so that it goes wherever the file goes."""
    for run in runs:
        manifest = folder.current[run.name]
        if manifest.get("cautions", cautions) != cautions:  # An older version's file is left alone.
            files = {file: folder.read(run.name, file) for file in manifest["files"]}
            model = files[run.model_file]
            files[run.model_file] = with_metadata(
                model, read_metadata(model) | {"cautions": cautions}
            )
            folder.add(run.name, files, **manifest | {"cautions": cautions})


def _train_runs(
    context: Context,
    prepared: PreparedImages,
    runs: list[TrainingRun],
    missing: list[TrainingRun],
    study_id: str,
) -> None:
    from cxr_ray.cluster.jobs import JobOutcome, JobProgress  # Ray Tune is slow to import.
    from cxr_ray.cluster.trials import TrialRunner

    study, folder, cluster = context.study, context.folder, context.cluster
    folder.has_worked = True
    pixels = prepared.load_cache().pixels
    data = TrainingData(
        study,
        context.weights,
        pixels,
        tuple(prepared.digests),
        prepared.cohort,
        image_digests=prepared.used[["digest", "pixel_digest"]],
        inherited_digests=frozenset(prepared.history.digests),
        has_unknown_ancestor=bool(prepared.history.unknown_models),
    )
    shares_done = [0.0] * len(missing)
    errors: dict[int, str | None] = {}

    def place() -> Placement:
        # On CPUs the number of threads decides the rounding, so it must not change on a resume.
        count = len(runs) if cluster.device() == "cpu" else len(missing)
        return cluster.place_training(
            count, planning.training_demand(study), count, study.resources.workers
        )

    def on_progress(number: int, progress: JobProgress) -> None:
        context.terminal.note_device("Training", progress.hardware)
        bar.advance(progress.share_done - shares_done[number])
        shares_done[number] = progress.share_done

    def on_end(number: int, outcome: JobOutcome) -> None:
        errors[number] = outcome.error
        bar.advance(1 - shares_done[number])

    shared = (data, folder.root, study_id, missing)
    title = f"Training {count_of(len(runs), 'run')}"
    with context.terminal.progress(title, len(runs), completed=len(runs) - len(missing)) as bar:
        TrialRunner(cluster, _work, shared, place, on_progress, on_end).run(range(len(missing)))
        if failed := [n for n, run in enumerate(missing) if not folder.find(run.name, run.key)]:
            cause = errors[failed[0]] or "it left no result; every node must share the run folder"
            raise RunError(
                f"{len(failed)} of {len(runs)} runs failed. The first is {missing[failed[0]].id}: "
                f"{cause}\nFinished runs are kept, and the same command tries the others again."
            )


def _work(shared: Any, number: int, placement: Placement, report: Any) -> None:
    from cxr_ray.stages.training.worker import train_and_store  # Only workers import PyTorch.

    data, root, study_id, runs = shared
    train_and_store(data, root, study_id, runs[number], placement, report)

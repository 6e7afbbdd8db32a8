"""Train: the grid of folds, repeats and seeds."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.cluster.placement import Placement, TrainingDemand
from cxr_ray.cohort.folds import Splits
from cxr_ray.cohort.splits import Role
from cxr_ray.errors import RunError
from cxr_ray.evaluation.decisions import calls
from cxr_ray.evaluation.predictions import Predictions, RunId, predictions_table
from cxr_ray.imaging.preparation import IMAGING_VERSION
from cxr_ray.learning.schedule import Epoch, best_epoch
from cxr_ray.stages.context import Context
from cxr_ray.stages.preparing.stage import Prepared
from cxr_ray.stages.survey import recipe_of
from cxr_ray.stages.training.runs import Conditions, Grid, Run
from cxr_ray.study.folder import CHECKPOINTS, HISTORY, PREDICTIONS, RUNS, RunFolder
from cxr_ray.study.formats import for_key
from cxr_ray.study.settings import Study
from cxr_ray.study.storage import Manifest, key_of

# A run's memory on the CPU: PyTorch itself, and what DenseNet-121 keeps for the backward pass.
BASE_MEMORY, MEMORY_PER_PIXEL = 1.2e9, 3000


@dataclass(frozen=True)
class Trained:
    predictions: list[Predictions]
    history: pd.DataFrame
    conditions: Conditions
    key: str
    models: list[list[str]]  # the files that gave each of the predictions


def train(context: Context, prepared: Prepared, splits: Splits) -> Trained:
    study, folder, files = context.study, context.folder, context.folder.files
    common = _common_key(context, prepared)
    runs = _plan(study, splits, common)
    key = key_of(splits.key, [run.key for run in runs])
    finished = folder.finished("train", key)
    _prune(folder, runs)
    if pending := [number for number, run in enumerate(runs) if not files.committed(run.manifest)]:
        finished = None
        folder.discard_from("train")
        _run(context, prepared, runs, pending, common)

    manifests = [files.manifest(run.manifest) or {} for run in runs]
    for manifest in manifests:
        context.terminal.device("Training", manifest["hardware"])
    predictions = []
    for run, manifest in zip(runs, manifests, strict=True):
        scores_NC = files.read_array(run.scores)
        labels_NC = prepared.cohort.labels_NC[run.test_rows]
        called_NC = calls(scores_NC, manifest["thresholds"], study.task.kind == "multiclass")
        predictions.append(Predictions(run.id, run.test_rows, labels_NC, scores_NC, called_NC))
    history = _history(runs, manifests)
    if not finished:
        files.delete(CHECKPOINTS)  # those of a worker that was lost just after its result
        table = predictions_table(predictions, prepared.image_ids, study.classes)
        files.write_table(PREDICTIONS, table)
        files.write_csv(HISTORY, pa.Table.from_pandas(history))
        folder.finish("train", key, [PREDICTIONS, HISTORY])
    models = [[files.at(run.model)] for run in runs]
    return Trained(predictions, history, Conditions.of(manifests), key, models)


def training_demand(study: Study) -> TrainingDemand:
    pixels = recipe_of(study).batch_size * study.train.size**2
    return TrainingDemand(BASE_MEMORY + MEMORY_PER_PIXEL * pixels, pixels)


def _common_key(context: Context, prepared: Prepared) -> str:
    study = context.study
    return key_of(
        prepared.digests,
        prepared.cohort.labels_NC,
        context.weights,
        study.network.architecture,
        for_key(study.task.model_dump()),
        study.prepare.of_pixels,
        IMAGING_VERSION,
        for_key(study.train.model_dump(exclude={"seeds", "frozen_stages", "grow_from"})),
        for_key(asdict(recipe_of(study))),
        study.split.seed,
    )


def _plan(study: Study, splits: Splits, common: str) -> list[Run]:
    runs = []
    for fold, roles_N, selected_N in zip(
        splits.folds, splits.roles_FN, splits.selected_FN, strict=True
    ):
        rows = [np.flatnonzero(m) for m in (selected_N, roles_N == Role.val, roles_N == Role.test)]
        for seed in range(study.train.seeds):
            run_id = RunId(*fold, seed)
            runs.append(Run(run_id, key_of(common, run_id, roles_N, selected_N), *rows))
    return runs


def _prune(folder: RunFolder, runs: list[Run]) -> None:
    """Remove the models and checkpoints of runs that are not in the plan."""
    files, keys = folder.files, {run.key for run in runs}
    stored = {name.split(".")[0] for part in (RUNS, CHECKPOINTS) for name in (files / part).names()}
    for key in stored - keys:
        folder.require_update("holds runs from other settings, images or versions")
        files.retract(f"{RUNS}/{key}.json")
        files.delete(f"{RUNS}/{key}.npy")
        files.delete(f"{CHECKPOINTS}/{key}")


def _run(
    context: Context, prepared: Prepared, runs: list[Run], pending: list[int], key: str
) -> None:
    from cxr_ray.cluster.jobs import JobOutcome, JobProgress
    from cxr_ray.cluster.trials import TrialRunner

    study, files = context.study, context.folder.files
    cluster = context.cluster

    def place() -> Placement:
        # On CPUs the number of threads decides the rounding, so it must not change on a resume.
        count = len(runs) if cluster.device() == "cpu" else len(pending)
        return cluster.place_training(count, training_demand(study), count, study.resources.workers)

    grid = Grid(
        study=study,
        weights=context.weights,
        files=files,
        pixels=prepared.stock.pixels,
        digests=tuple(prepared.digests),
        cohort=prepared.cohort,
        key=key,
        runs=runs,
    )
    shares = {number: float(number not in pending) for number in range(len(runs))}
    title = f"Training {len(runs)} run{'s' * (len(runs) > 1)}"
    with context.terminal.bar(title, len(runs), sum(shares.values())) as bar:
        causes: dict[int, str | None] = {}

        def on_progress(number: int, progress: JobProgress) -> None:
            context.terminal.device("Training", progress.hardware)
            bar.advance(progress.share_done - shares[number])
            shares[number] = progress.share_done

        def on_end(number: int, outcome: JobOutcome) -> None:
            causes[number] = outcome.error
            bar.advance(1 - shares[number])

        TrialRunner(
            cluster=cluster,
            work=_work,
            shared=grid,
            place=place,
            on_progress=on_progress,
            on_end=on_end,
        ).run(pending)
        failed = [number for number in pending if not files.committed(runs[number].manifest)]
        if failed:
            cause = causes[failed[0]] or "it left no result; every node must share the run folder"
            raise RunError(
                f"{len(failed)} of {len(runs)} runs failed. The first is {runs[failed[0]].id}: "
                f"{cause}\nFinished runs are kept, and the same command tries the others again."
            )


def _work(grid: Grid, number: int, placement: Placement, report: Any) -> None:
    from cxr_ray.stages.training.one_run import train_one  # only workers import PyTorch

    train_one(grid, number, placement, report)


def _history(runs: list[Run], manifests: list[Manifest]) -> pd.DataFrame:
    rows = []
    for run, manifest in zip(runs, manifests, strict=True):
        epochs = [Epoch(*values) for values in manifest["history"]]
        best = best_epoch(epochs)
        rows += [
            {**run.id._asdict(), "epoch": number, **epoch._asdict(), "kept": epoch is best}
            for number, epoch in enumerate(epochs, start=1)
        ]
    return pd.DataFrame(rows)

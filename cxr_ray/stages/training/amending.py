"""What changes in a finished model's file without training: its thresholds and its cautions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cxr_ray.cluster.calls import iterate_in_worker
from cxr_ray.evaluation.thresholds import thresholds_for_targets
from cxr_ray.evaluation.units import Units
from cxr_ray.finished.models import open_models
from cxr_ray.model_file import read_metadata, with_metadata
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context
from cxr_ray.stages.training.runs import TrainingRun
from cxr_ray.storage.array_cache import CachedArrays
from cxr_ray.storage.tables import from_npy, to_npy
from cxr_ray.study.public_weights import known_sets
from cxr_ray.study.run_folder import RunFolder


def store_thresholds(context: Context, prepared: PreparedImages, runs: list[TrainingRun]) -> None:
    """Give each model the thresholds that the study asks for, or else those from its training."""
    study, folder = context.study, context.folder
    has_rules = bool(study.evaluation.threshold_rules)
    if has_rules:
        _store_missing_validation_scores(context, prepared, runs)
    units = Units.of_images(prepared.used, study.evaluation.unit)
    for run in runs:
        manifest = folder.current[run.name]
        trained: Any = manifest.get("trained_thresholds", manifest["thresholds"])
        thresholds = trained
        if has_rules:
            labels_NC = prepared.cohort.labels_NC[run.val_rows]
            scores_NC = from_npy(folder.read(run.name, run.validation_file))
            if units:
                _, labels_NC, scores_NC = units.join(run.val_rows, labels_NC, scores_NC)
            thresholds = thresholds_for_targets(
                study.evaluation, study.classes, labels_NC, scores_NC, trained
            )
        if thresholds != manifest["thresholds"]:
            _amend(folder, run, {"thresholds": thresholds}, trained_thresholds=trained)


def store_cautions(context: Context, runs: list[TrainingRun], cautions: list[str]) -> None:
    """Write the warnings about each model into its file, so that a copy of it has them too."""
    seen_sets = known_sets(context.study.network)
    wanted = {"cautions": cautions, "trained_on": None if seen_sets is None else list(seen_sets)}
    for run in runs:
        # An older version's file has neither, and is left alone.
        manifest = context.folder.current[run.name]
        if changes := {name: x for name, x in wanted.items() if manifest.get(name, x) != x}:
            _amend(context.folder, run, changes)


def _amend(folder: RunFolder, run: TrainingRun, changes: Mapping[str, Any], **details: Any) -> None:
    """The model's metadata and the run's manifest get the `changes`."""
    files = _read_files(folder, run)
    model = files[run.model_file]
    files[run.model_file] = with_metadata(model, {**read_metadata(model), **changes})
    folder.add(run.name, files, **{**folder.current[run.name], **changes, **details})


def _read_files(folder: RunFolder, run: TrainingRun) -> dict[str, bytes]:
    return {file: folder.read(run.name, file) for file in folder.current[run.name]["files"]}


def _store_missing_validation_scores(
    context: Context, prepared: PreparedImages, runs: list[TrainingRun]
) -> None:
    """An older version did not keep them, so its models predict their validation images again."""
    folder, cluster = context.folder, context.cluster
    lacking = [run for run in runs if run.validation_file not in folder.current[run.name]["files"]]
    if not lacking:
        return
    pixels = prepared.load_cache().pixels.get(prepared.digests)
    jobs = [(folder.location(run.name).path_of(run.model_file), run.val_rows) for run in lacking]
    all_scores = iterate_in_worker(cluster, _predict, pixels, jobs, cluster.device())
    with context.terminal.progress("Predicting the validation images", len(lacking)) as bar:
        for run, scores_NC in zip(lacking, all_scores, strict=True):
            files = _read_files(folder, run) | {run.validation_file: to_npy(scores_NC)}
            folder.add(run.name, files, **folder.current[run.name])
            bar.advance()


def _predict(
    pixels: CachedArrays, jobs: list[tuple[str, np.ndarray]], device: str
) -> Iterator[np.ndarray]:
    for path, rows in jobs:
        yield open_models([path]).load_predictor(device).predict(pixels[rows]).scores_NC

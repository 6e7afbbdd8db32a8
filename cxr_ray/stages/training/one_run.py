"""One run, on a worker: go on from its checkpoint, train, and store its model and test scores."""

import os
import time
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from cxr_ray.cluster.jobs import JobProgress, ReportProgress
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.weighting import training_weights
from cxr_ray.evaluation.decisions import choose_thresholds
from cxr_ray.imaging.preparation import IMAGING_VERSION
from cxr_ray.learning import inference
from cxr_ray.learning.calibration import Calibration, calibrate
from cxr_ray.learning.cards import Card, read_card
from cxr_ray.learning.examples import Examples, prevalence, unweighting
from cxr_ray.learning.familiarity import SAMPLE, Familiar
from cxr_ray.learning.hardware import Hardware, release_gpu_memory
from cxr_ray.learning.loop import Snapshot, Training, fit
from cxr_ray.learning.network import pretrained
from cxr_ray.learning.objectives import OBJECTIVES
from cxr_ray.learning.schedule import share_done
from cxr_ray.learning.serialise import dump_model, dump_snapshot, load_snapshot
from cxr_ray.learning.team import Team
from cxr_ray.learning.validation import has_several_sources
from cxr_ray.stages.survey import recipe_of
from cxr_ray.stages.training.runs import Grid, Run
from cxr_ray.study.storage import FORMAT_VERSION, Folder, key_of
from cxr_ray.study.store import Rows, Shelf

CHECKPOINTS_KEPT = 2  # so that a damaged one costs one epoch


def set_up(grid: Grid, run: Run, placement: Placement) -> Training:
    study, cohort = grid.study, grid.cohort
    torch.set_num_threads(placement.threads)
    hardware, recipe = Hardware.detect(study.train.precision, placement.device), recipe_of(study)
    seed = int(key_of(study.split.seed, run.id)[:15], 16)
    head = {"hidden": recipe.hidden, "dropout": recipe.dropout}
    pixels = _mapped(grid.pixels, grid.digests)

    def examples(rows: np.ndarray, weights_NC: torch.Tensor | None = None) -> Examples:
        labels, primary = torch.tensor(cohort.labels_NC[rows]), torch.tensor(cohort.primary_N[rows])
        sources = None if study.split.protocol == "paper" else torch.tensor(cohort.sites_N[rows])
        return Examples(pixels.subset(rows), labels, primary, weights_NC, sources)

    return Training(
        network=pretrained(
            study.network.architecture, grid.weights, len(study.classes), hardware, seed, **head
        ),
        recipe=recipe,
        objective=OBJECTIVES[study.task.kind],
        train=examples(run.train_rows, _weights(grid, run)),
        val=examples(run.val_rows),
        size=study.train.size,
        seed=seed,
        team=Team.joined(),
        compiled=study.resources.compile,
    )


def train_one(grid: Grid, number: int, placement: Placement, report: ReportProgress) -> None:
    study, run, files = grid.study, grid.runs[number], grid.files
    checkpoints, size, started = files / run.checkpoints, study.train.size, time.time()
    if files.committed(run.manifest):  # its worker was lost before it could say so
        return
    training: Training = replace(
        set_up(grid, run, placement),
        on_progress=lambda epochs: report(
            JobProgress(share_done(training.recipe, size, epochs), hardware)
        ),
        on_epoch=lambda snapshot: _save(checkpoints, snapshot) if training.team.leads else None,
    )
    hardware = str(training.network.hardware)
    history = fit(training, _latest(checkpoints))
    if not training.team.leads:
        return

    network, objective = training.network, training.objective
    card = _card(grid, run, training)
    scores_NC = np.empty((0, len(study.classes)))
    if len(run.test_rows):
        pixels = _mapped(grid.pixels, grid.digests)
        logits_NC = inference.logits(network, pixels, size, run.test_rows)
        scores_NC = Calibration(*card["calibration"]).scores(objective, logits_NC).numpy()
    model = dump_model(network, card)
    files.write_array(run.scores, scores_NC)
    files.write(run.model, model)
    files.commit(
        run.manifest,
        [run.scores, run.model],
        thresholds=card["thresholds"],
        checksum=read_card(model)["checksum"],
        history=history,
        within_sources=has_several_sources(training.val),
        hardware=hardware,
        process=os.getpid(),
        gpu_memory=release_gpu_memory(),
        worked=[started, time.time()],
    )
    files.delete(run.checkpoints)


@lru_cache(maxsize=1)
def _mapped(pixels: Shelf, digests: tuple[str, ...]) -> Rows:
    """They stay mapped in the process, for its next run."""
    return pixels.get(digests)


def _weights(grid: Grid, run: Run) -> torch.Tensor | None:
    study, train = grid.study, grid.study.train
    if not (train.class_weights or train.source_weights or train.class_constants):
        return None
    weights_NC = training_weights(
        grid.cohort,
        run.train_rows,
        multiclass=study.task.kind == "multiclass",
        by_class=bool(train.class_weights),
        by_source=train.source_weights,
        constants_C=np.array([train.class_constants.get(name, 1) for name in study.classes]),
    )
    return torch.tensor(weights_NC)


def _card(grid: Grid, run: Run, training: Training) -> Card:
    """All that prediction needs beside the weights. None of it comes from the test images."""
    study, network, objective = grid.study, training.network, training.objective
    train, val = training.train, training.val
    sample = np.random.default_rng(training.seed).permutation(len(train.pixels))[:SAMPLE]
    sample_ND, val_ND = (
        inference.embeddings(network, pixels, training.size)
        for pixels in (train.pixels[sample], val.pixels)
    )
    logits_NC, unweighting_C = inference.logits_from(network, val_ND), unweighting(objective, train)
    calibration = calibrate(objective, logits_NC, val, unweighting_C)
    if objective.exclusive:
        thresholds = None if train.weights_NC is None else unweighting_C.exp().tolist()
    else:
        scores_NC, prevalence_C = (
            calibration.scores(objective, logits_NC),
            prevalence(train.labels_NC),
        )
        thresholds = choose_thresholds(
            val.labels_NC.numpy(), scores_NC.numpy(), prevalence_C.numpy()
        )
    return {
        "format": FORMAT_VERSION,
        "study": grid.key,
        "run": run.id,
        "folds": study.split.folds_per_repeat,
        "architecture": study.network.architecture,
        "hidden": training.recipe.hidden,
        "task": study.task.kind,
        "classes": study.classes,
        "prepare": study.prepare.of_pixels,
        "imaging_version": IMAGING_VERSION,
        "size": training.size,
        "precision": network.hardware.precision,
        "calibration": calibration,
        "thresholds": thresholds,
        "familiar": Familiar.of(sample_ND, val_ND),
    }


def _save(checkpoints: Folder, snapshot: Snapshot) -> None:
    name = f"{len(snapshot.history):06}"
    checkpoints.write(f"{name}.safetensors", dump_snapshot(snapshot))
    checkpoints.commit(f"{name}.json", [f"{name}.safetensors"])
    for older in checkpoints.names():
        if int(older[:6]) <= len(snapshot.history) - CHECKPOINTS_KEPT:
            checkpoints.delete(older)


def _latest(checkpoints: Folder) -> Snapshot | None:
    for name in reversed(checkpoints.names()):
        if name.endswith(".json") and (manifest := checkpoints.committed(name)):
            (file,) = manifest["files"]
            return load_snapshot(checkpoints.read(file))
    return None

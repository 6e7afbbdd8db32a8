"""One run, on a worker: go on from its checkpoint, train, and store its model and test scores."""

import io
from collections.abc import Callable

import numpy as np
import torch

from cxr_ray.evaluation.decisions import choose_thresholds
from cxr_ray.imaging.preparation import IMAGING_VERSION
from cxr_ray.learning import inference
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import Examples, Snapshot, Training, fit, prevalence
from cxr_ray.learning.network import pretrained
from cxr_ray.learning.objectives import OBJECTIVES
from cxr_ray.learning.schedule import share_done
from cxr_ray.learning.serialise import dump_model, dump_snapshot, load_snapshot
from cxr_ray.stages.runs import Grid
from cxr_ray.stages.survey import recipe_of
from cxr_ray.study.storage import FORMAT_VERSION, Folder, key_of


def train_one(grid: Grid, number: int, threads: int, report: Callable[[float], None]) -> None:
    study, run, files = grid.study, grid.runs[number], grid.files
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    hardware = Hardware.detect(study.train.precision)
    recipe, objective, size = recipe_of(study), OBJECTIVES[study.task.kind], study.train.size
    seed = int(key_of(study.split.seed, run.id)[:15], 16)
    network = pretrained(
        study.network.architecture, grid.weights, len(study.classes), hardware, seed
    )
    pixels = grid.pixels.get(grid.digests)

    def examples(rows: np.ndarray) -> Examples:
        labels, primary = torch.tensor(grid.labels_NC[rows]), torch.tensor(grid.primary_N[rows])
        return Examples(pixels.subset(rows), labels, primary)

    def scores(rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, len(study.classes)))
        # In float32, the scores of a confident model would all round to 1.
        return objective.scores(
            inference.logits(network, pixels.subset(rows), size).double()
        ).numpy()

    checkpoints = files / run.checkpoints
    training = Training(
        network=network,
        recipe=recipe,
        objective=objective,
        train=examples(run.train_rows),
        val=examples(run.val_rows),
        size=size,
        seed=seed,
        on_progress=lambda epochs: report(share_done(recipe, size, epochs)),
        on_epoch=lambda snapshot: _save(checkpoints, snapshot),
    )
    history = fit(training, _latest(checkpoints))

    thresholds = None
    if study.task.kind == "multilabel":
        prevalence_C = prevalence(training.train.labels_NC).numpy()
        thresholds = choose_thresholds(
            grid.labels_NC[run.val_rows], scores(run.val_rows), prevalence_C
        )
    card = {
        "format": FORMAT_VERSION,
        "architecture": study.network.architecture,
        "task": study.task.kind,
        "classes": study.classes,
        "prepare": study.prepare.of_pixels,
        "imaging_version": IMAGING_VERSION,
        "size": size,
        "precision": hardware.precision,
        "thresholds": thresholds,
    }
    test_scores = io.BytesIO()
    np.save(test_scores, scores(run.test_rows))
    files.write(run.scores, test_scores.getvalue())
    files.write(run.model, dump_model(network, card))
    files.commit(
        run.manifest,
        [run.scores, run.model],
        thresholds=thresholds,
        history=history,
        hardware=f"{hardware.name}, {hardware.precision}",
    )
    files.delete(run.checkpoints)


def _save(checkpoints: Folder, snapshot: Snapshot) -> None:
    name = f"{len(snapshot.history):06}"
    checkpoints.write(f"{name}.safetensors", dump_snapshot(snapshot))
    checkpoints.commit(f"{name}.json", [f"{name}.safetensors"])
    for older in checkpoints.names():
        if not older.startswith(name):
            checkpoints.delete(older)


def _latest(checkpoints: Folder) -> Snapshot | None:
    for name in reversed(checkpoints.names()):
        if name.endswith(".json") and (manifest := checkpoints.committed(name)):
            (file,) = manifest["files"]
            return load_snapshot(checkpoints.read(file))
    return None

"""One training run on a worker: resume it, train, and store its model and its test scores."""

import os
import re
import time
from functools import partial

import numpy as np

from cxr_ray.cluster.jobs import JobProgress, ReportProgress
from cxr_ray.cluster.placement import Placement
from cxr_ray.finished.training_history import short_digests
from cxr_ray.imaging.lungs import CROP_VERSION
from cxr_ray.learning.checkpoint import Checkpoint, save_tensors
from cxr_ray.learning.hardware import Hardware, release_gpu_memory
from cxr_ray.learning.loop import Training, fit
from cxr_ray.learning.predictor import Predictor
from cxr_ray.learning.schedule import Epoch, share_done
from cxr_ray.model_file import ModelMetadata
from cxr_ray.report.cautions import NOT_AUDITED
from cxr_ray.report.tensorboard import LOG_PREFIX, event_log
from cxr_ray.stages.training.fitting import finish_model, set_up_training, start_hardware
from cxr_ray.stages.training.inputs import model_inputs
from cxr_ray.stages.training.runs import TrainingData, TrainingRun
from cxr_ray.storage.folder import FORMAT_VERSION, Folder
from cxr_ray.storage.tables import to_npy
from cxr_ray.study import layout
from cxr_ray.study.public_weights import known_sets

CHECKPOINTS_KEPT = 2  # If the last one is damaged, that costs only one epoch.


def train_and_store(
    data: TrainingData,
    root: Folder,
    study_id: str,
    run: TrainingRun,
    placement: Placement,
    report: ReportProgress,
) -> None:
    """The results go to the pending folder of the run folder `root`."""
    started = time.time()
    pending = root / layout.PENDING
    if pending.verified_manifest(layout.manifest_file(run.name)):
        return  # An earlier worker finished it, but was lost before it could say so.
    checkpoints = root / f"{layout.CHECKPOINTS}/{run.key}"
    hardware = start_hardware(data, placement)
    network = None
    history: list[Epoch] = []
    if data.study.recipe.phases:
        training = set_up_training(data, run, hardware)
        history = _fine_tune(training, checkpoints, root / f"{layout.TENSORBOARD}/{run.id}", report)
        network = training.network
        if training.distributed.rank:
            return

    model, fitted_metadata, validation_scores_NC, details = finish_model(
        data, run, network, hardware
    )
    metadata = _model_metadata(data, study_id, run, hardware) | fitted_metadata
    scores_NC = np.empty((0, len(data.study.classes)))
    if len(run.test_rows):
        batches = model_inputs(data, run.test_rows, model)
        scores_NC = Predictor([model], [metadata]).predict_from_inputs(batches).scores_NC
    files = {run.model_file: save_tensors(model.tensors(), metadata)}
    files[f"{layout.STATE}/{run.name}.npy"] = to_npy(scores_NC)
    files[run.validation_file] = to_npy(validation_scores_NC)
    has_several_sites = len(np.unique(data.cohort.sites_N[run.val_rows])) > 1
    pending.commit(
        layout.manifest_file(run.name),
        files,
        key=run.key,
        study_id=study_id,
        thresholds=metadata["thresholds"],
        cautions=metadata["cautions"],
        trained_on=metadata["trained_on"],
        history=history,
        within_sources=has_several_sites and data.study.split.protocol != "paper",
        hardware=str(hardware),
        process=os.getpid(),
        gpu_memory=release_gpu_memory(),
        worked=[started, time.time()],
        **details,
    )
    root.delete(f"{layout.CHECKPOINTS}/{run.key}")


def _fine_tune(
    training: Training, checkpoints: Folder, curves: Folder, report: ReportProgress
) -> list[Epoch]:
    hardware = str(training.network.hardware)
    progress_at = partial(share_done, training.recipe, training.size)
    training.on_step = lambda epochs_done: report(JobProgress(progress_at(epochs_done), hardware))
    if training.distributed.rank == 0:
        training.on_epoch = partial(_end_epoch, checkpoints, curves)
    return fit(training, latest_checkpoint(checkpoints))


def latest_checkpoint(checkpoints: Folder) -> Checkpoint | None:
    """The last one whose checksum is right."""
    for name in reversed(checkpoints.names()):
        if name.endswith(".json") and (manifest := checkpoints.verified_manifest(name)):
            (file,) = manifest["files"]
            return Checkpoint.from_bytes(checkpoints.read(file))
    return None


def _end_epoch(checkpoints: Folder, curves: Folder, checkpoint: Checkpoint) -> None:
    """Each epoch gets a TensorBoard log of its own, since S3 cannot append to a file."""
    epoch = len(checkpoint.history)
    for name in curves.names() if epoch == 1 else ():  # These are from an earlier training.
        curves.delete(name)
    curves.write(f"{LOG_PREFIX}{epoch:06}", event_log(checkpoint.history, first_epoch=epoch))
    _save_checkpoint(checkpoints, checkpoint)


def _save_checkpoint(checkpoints: Folder, checkpoint: Checkpoint) -> None:
    epoch = len(checkpoint.history)
    checkpoints.commit(f"{epoch:06}.json", {f"{epoch:06}.safetensors": checkpoint.to_bytes()})
    for name in checkpoints.names():
        if re.match(r"\d{6}\.", name) and int(name[:6]) <= epoch - CHECKPOINTS_KEPT:
            checkpoints.delete(name)


def _seen_digests(data: TrainingData, run: TrainingRun) -> str:
    """They are sorted, so that their order does not show which images are of one patient."""
    assert data.image_digests is not None
    own = short_digests(data.image_digests.drop(run.test_rows))
    return " ".join(sorted(own | data.inherited_digests))


def _model_metadata(
    data: TrainingData, study_id: str, run: TrainingRun, hardware: Hardware
) -> ModelMetadata:
    study = data.study
    return {
        "format": FORMAT_VERSION,
        "study": study_id,
        "run": run.id,
        "folds": study.split.folds_per_repeat,
        "architecture": study.network.architecture,
        "network": study.network.options.given(),
        "trained_on": known_sets(study.network),
        "hidden": study.recipe.hidden,
        "shared_stages": study.shared_stages,
        "task": study.task.kind,
        "classes": study.classes,
        "prepare": study.prepare.pixel_settings,
        "imaging_version": CROP_VERSION,
        "size": study.train.size,
        "precision": hardware.precision,
        "seen_digests": _seen_digests(data, run),
        "has_unknown_ancestor": data.has_unknown_ancestor,
        "cautions": [NOT_AUDITED],  # `store_cautions` replaces this after the audit.
    }

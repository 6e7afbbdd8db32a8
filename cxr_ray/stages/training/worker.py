"""One training run on a worker: resume it, train, and store its model and its test scores."""

import os
import re
import time
from functools import lru_cache, partial

import numpy as np
import torch

from cxr_ray.cluster.jobs import JobProgress, ReportProgress
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.weighting import training_weights
from cxr_ray.evaluation.thresholds import choose_thresholds
from cxr_ray.finished.training_history import short_digests
from cxr_ray.imaging.lungs import CROP_VERSION
from cxr_ray.learning import inference
from cxr_ray.learning.calibration import calibrate
from cxr_ray.learning.checkpoint import Checkpoint, save_tensors
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import CRITERIA, Targets, prevalence, prior_correction
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.distributed import DistributedContext
from cxr_ray.learning.hardware import Hardware, release_gpu_memory
from cxr_ray.learning.loop import Training, fit
from cxr_ray.learning.out_of_distribution import TRAINING_SAMPLE_SIZE, OutOfDistributionDetector
from cxr_ray.learning.predictor import Predictor
from cxr_ray.learning.schedule import share_done
from cxr_ray.model_file import ModelMetadata
from cxr_ray.report.cautions import NOT_AUDITED
from cxr_ray.stages.training.runs import TrainingData, TrainingRun
from cxr_ray.storage.array_cache import ArrayCache, CachedArrays
from cxr_ray.storage.folder import FORMAT_VERSION, Folder
from cxr_ray.storage.hashing import hash_values
from cxr_ray.storage.tables import to_npy
from cxr_ray.study import layout
from cxr_ray.study.settings import Study

CHECKPOINTS_KEPT = 2  # If the last one is damaged, that costs only one epoch.


def set_up_training(data: TrainingData, run: TrainingRun, placement: Placement) -> Training:
    study, cohort, recipe = data.study, data.cohort, data.study.recipe
    torch.set_num_threads(placement.threads)
    hardware = Hardware.detect(study.train.precision, placement.device)
    seed = int(hash_values(study.split.seed, run.id)[:15], 16)
    network = Classifier(
        study.network.architecture,
        len(study.classes),
        hardware,
        seed,
        recipe.hidden,
        recipe.dropout,
    )

    def dataset(rows: np.ndarray, weights_NC: np.ndarray | None = None) -> Dataset:
        arrays = (cohort.labels_NC[rows], cohort.primary_class_N[rows], weights_NC)
        targets = Targets(*(torch.tensor(array) for array in arrays if array is not None))
        sites_N = None if study.split.protocol == "paper" else torch.tensor(cohort.sites_N[rows])
        return Dataset(_mapped_pixels(data.pixels, data.digests).subset(rows), targets, sites_N)

    return Training(
        network=network.load_backbone(data.weights),
        recipe=recipe,
        criterion=CRITERIA[study.task.kind],
        train=dataset(run.train_rows, training_weights(study, cohort, run.train_rows)),
        val=dataset(run.val_rows),
        size=study.train.size,
        seed=seed,
        distributed=DistributedContext.current(),
        compile=study.resources.compile,
    )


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
    training = set_up_training(data, run, placement)
    hardware = str(training.network.hardware)
    progress_at = partial(share_done, training.recipe, training.size)
    training.on_step = lambda epochs_done: report(JobProgress(progress_at(epochs_done), hardware))
    is_main_worker = training.distributed.rank == 0
    if is_main_worker:
        training.on_epoch = partial(_save_checkpoint, checkpoints)
    history = fit(training, latest_checkpoint(checkpoints))
    if not is_main_worker:
        return

    metadata = _model_metadata(data.study, study_id, run, training)
    metadata["seen_digests"] = _seen_digests(data, run)
    metadata["has_unknown_ancestor"] = data.has_unknown_ancestor
    scores_NC = np.empty((0, len(data.study.classes)))
    if len(run.test_rows):
        test_pixels = _mapped_pixels(data.pixels, data.digests).subset(run.test_rows)
        scores_NC = Predictor([training.network], [metadata]).predict(test_pixels).scores_NC
    files = {run.model_file: save_tensors(training.network.state_dict(), metadata)}
    files[f"{layout.STATE}/{run.name}.npy"] = to_npy(scores_NC)
    pending.commit(
        layout.manifest_file(run.name),
        files,
        key=run.key,
        study_id=study_id,
        thresholds=metadata["thresholds"],
        cautions=metadata["cautions"],
        history=history,
        within_sources=training.val.has_several_sites(),
        hardware=hardware,
        process=os.getpid(),
        gpu_memory=release_gpu_memory(),
        worked=[started, time.time()],
    )
    root.delete(f"{layout.CHECKPOINTS}/{run.key}")


def latest_checkpoint(checkpoints: Folder) -> Checkpoint | None:
    """The last one whose checksum is right."""
    for name in reversed(checkpoints.names()):
        if name.endswith(".json") and (manifest := checkpoints.verified_manifest(name)):
            (file,) = manifest["files"]
            return Checkpoint.from_bytes(checkpoints.read(file))
    return None


def _save_checkpoint(checkpoints: Folder, checkpoint: Checkpoint) -> None:
    epoch = len(checkpoint.history)
    checkpoints.commit(f"{epoch:06}.json", {f"{epoch:06}.safetensors": checkpoint.to_bytes()})
    for name in checkpoints.names():
        if re.match(r"\d{6}\.", name) and int(name[:6]) <= epoch - CHECKPOINTS_KEPT:
            checkpoints.delete(name)


@lru_cache(maxsize=1)
def _mapped_pixels(pixels: ArrayCache, digests: tuple[str, ...]) -> CachedArrays:
    """They stay mapped in this process, for its next run."""
    return pixels.get(digests)


def _seen_digests(data: TrainingData, run: TrainingRun) -> str:
    """They are sorted, so that their order does not show which images are of one patient."""
    assert data.image_digests is not None
    own = short_digests(data.image_digests.drop(run.test_rows))
    return " ".join(sorted(own | data.inherited_digests))


def _model_metadata(
    study: Study, study_id: str, run: TrainingRun, training: Training
) -> ModelMetadata:
    """Fit the calibration, the thresholds and the detector. None of them sees a test image."""
    network, criterion = training.network, training.criterion
    train, val = training.train, training.val
    order = np.random.default_rng(training.seed).permutation(len(train.pixels))
    sample_NHW = train.pixels[order[:TRAINING_SAMPLE_SIZE]]
    sample_ND = inference.embeddings(network, sample_NHW, training.size)
    val_ND = inference.embeddings(network, val.pixels, training.size)
    with torch.no_grad():
        logits_NC = network.head(val_ND.to(network.hardware.device)).cpu()
    correction_C = prior_correction(criterion, train.targets)
    calibration = calibrate(criterion, logits_NC, val.targets, correction_C)
    if criterion.is_exclusive:
        thresholds = None if train.targets.weights_NC is None else correction_C.exp().tolist()
    else:
        scores_NC = calibration.probabilities(criterion, logits_NC).numpy()
        prevalence_C = prevalence(train.targets.labels_NC).numpy()
        thresholds = choose_thresholds(val.targets.labels_NC.numpy(), scores_NC, prevalence_C)
    return {
        "format": FORMAT_VERSION,
        "study": study_id,
        "run": run.id,
        "folds": study.split.folds_per_repeat,
        "architecture": study.network.architecture,
        "hidden": training.recipe.hidden,
        "task": study.task.kind,
        "classes": study.classes,
        "prepare": study.prepare.pixel_settings,
        "imaging_version": CROP_VERSION,
        "size": training.size,
        "precision": network.hardware.precision,
        "calibration": calibration,
        "thresholds": thresholds,
        "familiar": OutOfDistributionDetector.fit(sample_ND, val_ND),
        "cautions": [NOT_AUDITED],  # `store_cautions` replaces this after the audit.
    }

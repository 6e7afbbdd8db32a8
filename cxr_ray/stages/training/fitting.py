"""Fitting the parts of one run's model: the network, the probe and the calibration."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.redraw import redraw
from cxr_ray.cohort.weighting import training_weights
from cxr_ray.evaluation.thresholds import choose_thresholds
from cxr_ray.learning.calibration import calibrate
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import CRITERIA, MultilabelWithLoss, prevalence, prior_correction
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.distributed import DistributedContext
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import Training
from cxr_ray.learning.losses import find_loss
from cxr_ray.learning.model import Model
from cxr_ray.learning.out_of_distribution import TRAINING_SAMPLE_SIZE, OutOfDistributionDetector
from cxr_ray.learning.probe import choose_probe, fit_probe
from cxr_ray.model_file import ModelMetadata
from cxr_ray.own_code import import_own
from cxr_ray.recipes import SMALL_STUDY_IMAGES
from cxr_ray.stages.training import inputs
from cxr_ray.stages.training.runs import TrainingData, TrainingRun
from cxr_ray.storage.hashing import hash_values

REDRAW_STREAM = 1  # It keeps these random numbers apart from those that order an epoch's images.


class FinishedModel(NamedTuple):
    model: Model
    fitted_metadata: ModelMetadata  # its calibration, its thresholds and its detector
    validation_scores_NC: np.ndarray  # from the model as it was before it saw those images
    details: dict[str, Any]  # for the run's manifest


def start_hardware(data: TrainingData, placement: Placement) -> Hardware:
    torch.set_num_threads(placement.threads)
    return Hardware.detect(data.study.train.precision, placement.device)


def set_up_training(data: TrainingData, run: TrainingRun, hardware: Hardware) -> Training:
    study, recipe = data.study, data.study.recipe
    seed = _seed(data, run)
    network = Classifier(
        study.network.architecture,
        len(study.classes),
        hardware,
        seed,
        recipe.hidden,
        recipe.dropout,
        options=study.network.options,
        size=study.train.size,
    )
    network.shared_stages = study.shared_stages if data.views else 0

    def training_set(rows: np.ndarray, view: int = 0) -> Dataset:
        stored = inputs.network_inputs(data, rows, view)
        return inputs.make_dataset(data, rows, stored, for_training=True)

    def dataset_for_epoch(epoch: int) -> Dataset:
        rows = run.train_rows
        if run.strata_N is not None:
            rows = redraw(run.strata_N, rows, np.random.default_rng([seed, epoch, REDRAW_STREAM]))
        return training_set(rows, (run.id.seed + epoch) % max(len(data.views), 1))

    loss, augmentation = study.train.loss, study.train.augmentation
    return Training(
        network=network.load_backbone(data.weights),
        recipe=recipe,
        criterion=MultilabelWithLoss(find_loss(loss)) if loss else CRITERIA[study.task.kind],
        train=training_set(run.train_rows),
        val=inputs.make_dataset(data, run.val_rows, inputs.network_inputs(data, run.val_rows)),
        size=study.train.size,
        seed=seed,
        dataset_for_epoch=dataset_for_epoch,
        augmentation=import_own(augmentation) if augmentation else None,
        can_use_cuda_graphs=not study.own_code,
        distributed=DistributedContext.current(),
        compile=study.resources.compile,
    )


def finish_model(
    data: TrainingData, run: TrainingRun, network: Classifier | None, hardware: Hardware
) -> FinishedModel:
    """Add the study's probe to the fine-tuned network, and calibrate. No test image is seen."""
    study = data.study
    if not study.has_probe:
        model = Model(network, None, None)
        return FinishedModel(model, *_calibrate(data, run, model), {})

    def dataset(rows: np.ndarray, for_training: bool) -> Dataset:
        return inputs.make_dataset(data, rows, inputs.grid_inputs(data, rows), for_training)

    criterion, device = CRITERIA[study.task.kind], hardware.image_device
    train = dataset(run.train_rows, for_training=True)
    probe, settings = choose_probe(criterion, train, dataset(run.val_rows, False), device)
    pretrained = Classifier(
        study.network.architecture,
        len(study.classes),
        hardware,
        options=study.network.options,
        size=study.train.size,
    )
    pretrained.load_backbone(data.weights)
    metadata, scores_NC = _calibrate(data, run, Model(network, probe, pretrained))
    # The validation images have now done their work, and a small study needs every image. With
    # selection or weights they would change the mix of classes, and so spoil the calibration.
    has_natural_mix = study.select.method == "all" and train.targets.weights_NC is None
    fits_again = has_natural_mix and len(data.digests) < SMALL_STUDY_IMAGES
    if fits_again:
        rows = np.union1d(run.train_rows, run.val_rows)
        probe = fit_probe(criterion, dataset(rows, for_training=True), settings, device)
    details = {"probe_penalty": settings.penalty, "probe_saw_validation": fits_again}
    return FinishedModel(Model(network, probe, pretrained), metadata, scores_NC, details)


def _seed(data: TrainingData, run: TrainingRun) -> int:
    return int(hash_values(data.study.split.seed, run.id)[:15], 16)


def _calibrate(
    data: TrainingData, run: TrainingRun, model: Model
) -> tuple[ModelMetadata, np.ndarray]:
    """The metadata that is fitted on the validation images, and those images' scores."""
    criterion = CRITERIA[data.study.task.kind]
    weights_NC = training_weights(data.study, data.cohort, run.train_rows)
    train = inputs.make_targets(data.cohort, run.train_rows, weights_NC)
    val = inputs.make_targets(data.cohort, run.val_rows, None)
    order = np.random.default_rng(_seed(data, run)).permutation(len(run.train_rows))
    _, sample_ND = _logits_and_embeddings(data, run.train_rows[order[:TRAINING_SAMPLE_SIZE]], model)
    logits_NC, val_ND = _logits_and_embeddings(data, run.val_rows, model)
    correction_C = prior_correction(criterion, train)
    calibration = calibrate(criterion, logits_NC, val, correction_C, bool(data.study.train.loss))
    scores_NC = calibration.probabilities(criterion, logits_NC).numpy()
    if criterion.is_exclusive:
        thresholds = None if weights_NC is None else correction_C.exp().tolist()
    else:
        prevalence_C = prevalence(train.labels_NC).numpy()
        thresholds = choose_thresholds(val.labels_NC.numpy(), scores_NC, prevalence_C)
    detector = OutOfDistributionDetector.fit(sample_ND, val_ND)
    return {"calibration": calibration, "thresholds": thresholds, "familiar": detector}, scores_NC


@torch.no_grad()
def _logits_and_embeddings(
    data: TrainingData, rows: np.ndarray, model: Model
) -> tuple[Tensor, Tensor]:
    logits, embeddings = [], []
    for output in map(model.eval(), inputs.model_inputs(data, rows, model)):
        logits.append(output.logits_BC.cpu())
        embeddings.append(output.embeddings_BD.cpu())
    return torch.cat(logits), torch.cat(embeddings)

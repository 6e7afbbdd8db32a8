"""In place of selecting and training: finished models' predictions for another study's images."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import Fold
from cxr_ray.cohort.varpedis import Selection
from cxr_ray.errors import InputError
from cxr_ray.evaluation.predictions import Predictions, RunId, predictions_to_parquet
from cxr_ray.finished.batches import PredictionWorker
from cxr_ray.finished.models import TrainedModels
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.preparing.workers import add_stored_pixels
from cxr_ray.stages.runner import Context, StageOutput, run_stage
from cxr_ray.stages.select import SELECT, splits_output
from cxr_ray.stages.training.stage import TRAIN
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.layout import PREDICTIONS
from cxr_ray.study.settings import THRESHOLD_SETTINGS, SelectSettings, SplitSettings, Study

# It takes the place of `train` in the run folder, where the later stages look for predictions.
EXTERNAL_TEST = replace(
    TRAIN, reason_to_ask="holds the predictions of other models, or for other images"
)


def study_for_models(study: Study, trained: Study) -> Study:
    """The study's images, under the task and the preparation that the models were trained with."""
    for name, value in study.evaluation.threshold_rules.items():
        if value != getattr(trained.evaluation, name):
            raise InputError(
                f"evaluation.{name}: an external test keeps the models' thresholds. Set it in the "
                "models' own study, and run that with --update, which trains nothing."
            )
    rules = trained.evaluation.model_dump(include=set(THRESHOLD_SETTINGS))
    subset = study.task.model_dump(include={"balance", "most_per_class"})
    settings = {
        "task": trained.task.model_copy(update=subset),
        "prepare": trained.prepare.model_copy(update={"duplicates": study.prepare.duplicates}),
        "network": trained.network,
        "embedder": None,
        "train": trained.train.model_copy(update={"seeds": 1}),
        "select": SelectSettings(),
        "evaluation": study.evaluation.model_copy(update=rules),
        "tune": None,
        "split": SplitSettings(kind="all", seed=study.split.seed),
    }
    return study.model_copy(update=settings)


def apply_models(context: Context, prepared: PreparedImages, models: TrainedModels) -> None:
    """All the images are one test set, and the mean of the models' probabilities is one run."""
    count = len(prepared.cohort)
    fold = Fold(0, 0, np.full(count, Role.test, np.int8), Selection.empty(count))
    run_stage(context, SELECT, partial(splits_output, [fold], prepared))
    inputs = [[model["checksum"] for model in models.metadata], list(prepared.used["pixel_digest"])]

    def make() -> StageOutput:
        scores_NC = _predict(context, prepared, models)
        arrays = (np.arange(count), prepared.cohort.labels_NC, scores_NC)
        run = Predictions.from_thresholds(RunId(), *arrays, models.thresholds, models.is_multiclass)
        table = predictions_to_parquet([run], prepared.image_ids, models.classes)
        return StageOutput({PREDICTIONS: table}, result=hash_values(*inputs))

    run_stage(context, EXTERNAL_TEST, make, [*inputs, models.thresholds])


def _predict(context: Context, prepared: PreparedImages, models: TrainedModels) -> np.ndarray:
    from cxr_ray.cluster.stream import stream_numbered_rows  # Ray Data is slow to import.

    rows = pa.table({"row": range(len(prepared.digests)), "digest": prepared.digests})
    task = partial(add_stored_pixels, prepared.load_cache().pixels)
    scores_NC = np.full((len(rows), len(models.classes)), np.nan)
    with context.terminal.progress("Predicting", len(rows)) as bar:
        for batch in stream_numbered_rows(
            context.cluster, rows, task, PredictionWorker, (models, False)
        ):
            scores_NC[batch["row"].to_numpy()] = batch["scores"].to_pylist()
            context.terminal.note_device("Prediction", batch["hardware"][0].as_py())
            bar.advance(len(batch))
    return scores_NC

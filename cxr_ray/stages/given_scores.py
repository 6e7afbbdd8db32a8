"""In place of selecting and training: the predictions of a model known only by its scores."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cxr_ray.catalog.score_table import ScoreTable
from cxr_ray.catalog.task import exclude_outside_task, has_both_labels
from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import Fold, fold_numbers
from cxr_ray.cohort.varpedis import Selection
from cxr_ray.errors import InputError
from cxr_ray.evaluation.predictions import Predictions, RunId, predictions_to_parquet
from cxr_ray.evaluation.thresholds import choose_thresholds, thresholds_for_targets
from cxr_ray.evaluation.units import Units
from cxr_ray.stages.catalog import Catalog
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.runner import Context, StageOutput, run_stage
from cxr_ray.stages.select import SELECT, splits_output
from cxr_ray.stages.training.stage import TRAIN
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.layout import PREDICTIONS
from cxr_ray.study.network_settings import NetworkSettings
from cxr_ray.study.settings import SelectSettings, SplitSettings, Study

NO_SCORE = "no score"
# It takes the place of `train` in the run folder, where the later stages look for predictions.
GIVEN_SCORES = replace(
    TRAIN, settings=("evaluation", "split"), reason_to_ask="holds the results of other scores"
)


def without_training(study: Study) -> Study:
    """The study with the defaults for all that only training needs."""
    settings: dict[str, object] = {
        "network": NetworkSettings(trained_on=study.network.trained_on),
        "embedder": None,
        "select": SelectSettings(),
        "train": study.train.model_copy(update={"seeds": 1, "loss": None, "augmentation": None}),
        "tune": None,
    }
    if study.split.kind == "site":
        settings["split"] = SplitSettings(kind="all", seed=study.split.seed)
    return study.model_copy(update=settings)


def restrict_to_scores(listed: Catalog, table: ScoreTable) -> tuple[Study, pd.DataFrame]:
    """Keep the classes and the images that have scores. Only a fixed split still holds."""
    study = listed.study
    task = study.task.model_copy(update={"classes": tuple(table.scores.columns)})
    split = SplitSettings(kind="all", seed=study.split.seed)
    if study.split.is_given:
        split = study.split.model_copy(update={"repeats": 1, "searched": (), "train_share": None})
    images = exclude_outside_task(listed.images, task)
    lacks_score = ~images["path"].isin(table.scores.index)
    images.loc[lacks_score & images["excluded"].isna(), "excluded"] = NO_SCORE
    return study.model_copy(update={"task": task, "split": split}), images


def tested_images(study: Study, prepared: PreparedImages) -> np.ndarray:
    return (prepared.cohort.given_roles_N == Role.test) | (not study.split.is_given)


def store_predictions(context: Context, prepared: PreparedImages, table: ScoreTable) -> bool:
    """The test images are one run. Returns whether other images could give the thresholds."""
    study, cohort = context.study, prepared.cohort
    scores_NC = table.scores.loc[prepared.used["path"]].to_numpy(float)
    is_test_N = tested_images(study, prepared)
    if not is_test_N.any():
        raise InputError(
            "no image of the study's test set has a score. To score all the images, "
            "run a study without a `split`, or with split.kind: all."
        )
    roles_N = np.where(is_test_N, Role.test, Role.val).astype(np.int8)
    fold = Fold(0, 0, roles_N, Selection.empty(len(cohort)))
    run_stage(context, SELECT, partial(splits_output, [fold], prepared))
    has_validation = bool(has_both_labels(cohort.labels_NC[~is_test_N]).all())

    def make() -> StageOutput:
        multiclass = study.task.kind == "multiclass"
        thresholds_NC = None
        if not multiclass:
            folds_N = is_test_N if has_validation else fold_numbers(cohort, study.split)
            thresholds_NC = _thresholds_from_other_folds(study, prepared, scores_NC, folds_N)
        arrays = (np.arange(len(cohort)), cohort.labels_NC, scores_NC, thresholds_NC)
        run = Predictions.from_thresholds(RunId(), *arrays, multiclass).take(is_test_N)
        data = predictions_to_parquet([run], prepared.image_ids, study.classes)
        return StageOutput({PREDICTIONS: data}, hash_values(scores_NC), {"given_scores": True})

    run_stage(context, GIVEN_SCORES, make, [scores_NC, context.folder.current["prepare"]["key"]])
    return has_validation


def _thresholds_from_other_folds(
    study: Study, prepared: PreparedImages, scores_NC: np.ndarray, folds_N: np.ndarray
) -> np.ndarray:
    """For each image and class, a threshold that no image of its own patient has influenced."""
    units = Units.of_images(prepared.used, study.evaluation.unit)
    thresholds_NC = np.empty(scores_NC.shape)
    for fold in np.unique(folds_N):
        rows = np.flatnonzero(folds_N != fold)
        labels_UC, scores_UC = prepared.cohort.labels_NC[rows], scores_NC[rows]
        if units:
            _, labels_UC, scores_UC = units.join(rows, labels_UC, scores_UC)
        defaults = choose_thresholds(labels_UC, scores_UC, np.median(scores_NC, axis=0))
        thresholds_NC[folds_N == fold] = thresholds_for_targets(
            study.evaluation, study.classes, labels_UC, scores_UC, defaults
        )
    return thresholds_NC

"""What the report says about where the predictions came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cxr_ray.catalog.score_table import ScoreTable
from cxr_ray.cohort.splits import Fold
from cxr_ray.evaluation.predictions import RunId
from cxr_ray.finished.models import TrainedModels
from cxr_ray.report import methods
from cxr_ray.report.notes import score_notes, split_notes
from cxr_ray.report.overview import Origin
from cxr_ray.stages.given_scores import NO_SCORE, tested_images
from cxr_ray.stages.preparing.stage import PREPARE, PreparedImages
from cxr_ray.stages.preparing.unseen import SEEN_REASONS
from cxr_ray.stages.runner import Context
from cxr_ray.stages.training.runs import TrainingRun, history_table
from cxr_ray.stages.training.stage import manifests_of


@dataclass(frozen=True, kw_only=True)
class ScoreSource:
    origin: Origin
    design: str
    thresholds: str  # a sentence on how they were chosen
    methods: str
    notes: list[str]
    model_paths: Mapping[RunId, list[str]]  # the models behind each run, for the heat maps
    inherited_cautions: Sequence[str] = ()
    # Only a study that trains has the rest.
    folds: Sequence[Fold] = ()
    history: pd.DataFrame | None = None
    hardware: Sequence[str] = ()


def from_training(
    context: Context, prepared: PreparedImages, folds: list[Fold], runs: list[TrainingRun]
) -> ScoreSource:
    study, folder = context.study, context.folder
    manifests = manifests_of(folder, runs)
    return ScoreSource(
        origin="training",
        thresholds=methods.describe_thresholds(study),
        design=methods.describe_design(study, prepared.images),
        methods=methods.training_methods(study, prepared.images, list(manifests.values())),
        notes=split_notes(study, prepared.cohort, folds) + folder.current[PREPARE.name]["notes"],
        model_paths={run.id: [folder.location(run.name).path_of(run.model_file)] for run in runs},
        folds=folds,
        history=history_table(manifests) if study.recipe.phases else None,
        hardware=sorted({manifest["hardware"] for manifest in manifests.values()}),
    )


def from_finished_models(
    context: Context, prepared: PreparedImages, models: TrainedModels
) -> ScoreSource:
    seen = prepared.images["excluded"].isin(SEEN_REASONS).sum()
    notes = context.folder.current[PREPARE.name]["notes"]
    return ScoreSource(
        origin="models",
        thresholds=methods.describe_thresholds(context.study, "in the models' own study"),
        design=methods.describe_external_test(len(models.paths), len(prepared.used), seen),
        methods=methods.external_test_methods(
            context.study, prepared.images, len(models.paths), is_complete=not notes
        ),
        notes=notes,
        model_paths={RunId(): models.paths},
        inherited_cautions=models.read_cautions(),
    )


def from_given_scores(
    context: Context, prepared: PreparedImages, table: ScoreTable, has_validation: bool
) -> ScoreSource:
    study, images = context.study, prepared.images
    where = "on the images outside the test set" if has_validation else "by cross-validation"
    thresholds = methods.describe_thresholds(study, where)
    is_wanted = (images["given_role"] == "test") | (not study.split.is_given)
    is_test_N = tested_images(study, prepared)
    scores_NC = table.scores.loc[prepared.used["path"][is_test_N]].to_numpy()
    return ScoreSource(
        origin="file",
        design=methods.describe_given_scores(is_test_N.sum()),
        thresholds=thresholds,
        methods=methods.given_scores_methods(study, images, thresholds),
        notes=score_notes(
            images_without_score=(is_wanted & (images["excluded"] == NO_SCORE)).sum(),
            unmatched_rows=table.unmatched_rows,
            classes_without_column=table.classes_without_column,
            are_probabilities=scores_NC.min() >= 0 and scores_NC.max() <= 1,
        ),
        model_paths={},
    )

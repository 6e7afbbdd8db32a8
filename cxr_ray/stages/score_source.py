"""What the report says about where the predictions came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cxr_ray.cohort.splits import Fold
from cxr_ray.evaluation.predictions import RunId
from cxr_ray.finished.models import TrainedModels
from cxr_ray.report import methods
from cxr_ray.report.notes import split_notes
from cxr_ray.stages.preparing.stage import PREPARE, PreparedImages
from cxr_ray.stages.preparing.unseen import SEEN_REASONS
from cxr_ray.stages.runner import Context
from cxr_ray.stages.training.runs import TrainingRun, history_table
from cxr_ray.stages.training.stage import manifests_of


@dataclass(frozen=True, kw_only=True)
class ScoreSource:
    design: str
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
        design=methods.describe_external_test(len(models.paths), len(prepared.used), seen),
        methods=methods.external_test_methods(
            context.study, prepared.images, len(models.paths), is_complete=not notes
        ),
        notes=notes,
        model_paths={RunId(): models.paths},
        inherited_cautions=models.read_cautions(),
    )

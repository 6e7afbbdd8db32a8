"""The order of the stages.

catalog → prepare → select → train ─┐
                  finished models ──┼→ predictions → evaluate → report
                  a file of scores ─┘
"""

from collections.abc import Sequence
from typing import Literal

from cxr_ray.catalog.score_table import read_scores
from cxr_ray.errors import InputError
from cxr_ray.finished.models import find_models
from cxr_ray.finished.result import Result
from cxr_ray.migration import Migration
from cxr_ray.report.cautions import cautions, population_cautions, seen_set_cautions
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages import catalog, given_scores, report, score_source
from cxr_ray.stages.evaluate import evaluate_predictions
from cxr_ray.stages.external_test import apply_models, study_for_models
from cxr_ray.stages.preparing.stage import prepare
from cxr_ray.stages.select import select
from cxr_ray.stages.session import study_session
from cxr_ray.stages.tracking import track
from cxr_ray.stages.training.amending import store_cautions
from cxr_ray.stages.training.stage import train
from cxr_ray.storage.paths import PathLike, absolute, as_path
from cxr_ray.study.old_formats import stored_defaults, with_train_settings
from cxr_ray.study.run_folder import RunFolder, claim_folder
from cxr_ray.study.study_file import StudySource, load_study
from cxr_ray.study.weights import read_weights


def run(
    study: StudySource,
    out: PathLike,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    update: bool = False,
    until: Literal["prepare", "select", "report"] = "report",
    quiet: bool = False,
) -> Result:
    """Run a study into the folder `out`, doing only what is missing there.

    `study` is a study file or a mapping of the same shape, and each override is `key.path=value`.
    Raises `InputError` for what the caller can correct, and `RunError` for work that failed.
    """
    terminal = Terminal(quiet)
    given = load_study(study, overrides).model_copy(update={"tune": None})
    settings, images, *_ = catalog.catalog_with_notes(given, terminal)
    catalog.require_trainable(settings, images)
    weights = read_weights(settings.network.weights)

    with claim_folder(out) as root:
        folder = RunFolder(root, update, terminal.note)
        kept = stored_defaults(settings, given, folder.published.get("settings"))
        settings = with_train_settings(settings, kept)
        folder.record_settings(settings)
        migration = Migration(folder)
        with study_session(settings, weights, folder, address, terminal) as context:
            prepared = prepare(context, images)
            migration.take_over_training(context, prepared)
            if until == "prepare":
                prepared.load_cache()
                report.print_preparation_summary(context, prepared)
                return Result.of_folder(root)
            folds = select(context, prepared)
            if until == "select":
                report.print_selection_summary(context, prepared, folds)
                return Result.of_folder(root)
            runs = train(context, prepared, folds)
            evaluation = evaluate_predictions(context, prepared)
            seen = [] if evaluation.metrics.empty else seen_set_cautions(settings, prepared.used)
            for_models = [*seen, *population_cautions(settings), *cautions(evaluation.audit)]
            store_cautions(context, runs, for_models)
            source = score_source.from_training(context, prepared, folds, runs)
            report.write_report(context, prepared, evaluation, source)
        track(settings, folder, evaluation)
        return Result.of_folder(root, evaluation)


def evaluate(
    run: PathLike,
    study: StudySource,
    out: PathLike,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    update: bool = False,
    quiet: bool = False,
    trust_code: bool = False,
) -> Result:
    """Test the models of the folder `run` on a study's images, without those that training saw."""
    terminal = Terminal(quiet)
    models = find_models(run).require_trust(trust_code)
    if not models.origin:
        raise InputError("to tell what training saw, this needs the models' whole run folder")
    given = study_for_models(load_study(study, overrides), models.origin.study)
    settings, images, *_ = catalog.catalog_with_notes(given, terminal, has_own_classes=False)
    catalog.require_testable(settings, images)

    with claim_folder(out) as root:
        folder = RunFolder(root, update, terminal.note)
        folder.require_no_training("evaluate")
        folder.record_settings(settings)
        Migration(folder)  # An old folder then also needs --update if its images have changed.
        with study_session(
            settings, None, folder, address, terminal, {"the model": models.paths[0]}
        ) as context:
            prepared = prepare(context, images, models)
            apply_models(context, prepared, models)
            evaluation = evaluate_predictions(context, prepared)
            source = score_source.from_finished_models(context, prepared, models)
            report.write_report(context, prepared, evaluation, source)
        track(settings, folder, evaluation)
        return Result.of_folder(root, evaluation)


def score(
    scores: PathLike,
    study: StudySource,
    out: PathLike,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    update: bool = False,
    quiet: bool = False,
) -> Result:
    """Give any model's scores the metrics, the audit and the report. Nothing is trained.

    `scores` is a table with a column `path` and a column for each class, on any scale.
    """
    terminal = Terminal(quiet)
    given = load_study(study, overrides)
    listed = catalog.catalog_with_notes(given_scores.without_training(given), terminal)
    table = read_scores(as_path(absolute(scores)), listed.study, listed.images, given.task.classes)
    settings, images = given_scores.restrict_to_scores(listed, table)
    catalog.require_testable(settings, images)

    with claim_folder(out) as root:
        folder = RunFolder(root, update, terminal.note)
        folder.require_no_training("score")
        folder.record_settings(settings)
        Migration(folder)
        with study_session(settings, None, folder, address, terminal) as context:
            prepared = prepare(context, images, has_scores=True)
            has_validation = given_scores.store_predictions(context, prepared, table)
            evaluation = evaluate_predictions(context, prepared)
            source = score_source.from_given_scores(context, prepared, table, has_validation)
            report.write_report(context, prepared, evaluation, source)
        track(settings, folder, evaluation)
        return Result.of_folder(root, evaluation)

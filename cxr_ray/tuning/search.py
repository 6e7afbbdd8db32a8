"""The order of a search: set patients aside, probe, fine-tune, and score the winner once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import Fold
from cxr_ray.cohort.varpedis import Selection
from cxr_ray.errors import InputError
from cxr_ray.finished.models import find_models
from cxr_ray.migration import Migration
from cxr_ray.own_code import source_digests
from cxr_ray.report.cautions import seen_set_cautions
from cxr_ray.report.search import SearchReport
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.catalog import catalog_with_notes, require_trainable
from cxr_ray.stages.follow_weights import with_size_of_weights
from cxr_ray.stages.preparing.stage import PreparedImages, prepare
from cxr_ray.stages.report import REPORT
from cxr_ray.stages.runner import Context, Stage, StageOutput, run_stage
from cxr_ray.stages.select import SELECT, splits_output
from cxr_ray.stages.session import study_session
from cxr_ray.storage.paths import AnyPath, PathLike, as_path
from cxr_ray.storage.tables import to_csv
from cxr_ray.study import layout
from cxr_ray.study.old_formats import stored_defaults, with_train_settings
from cxr_ray.study.run_folder import RunFolder, claim_folder
from cxr_ray.study.search_space import SearchSpace, grid_values, read_search_space
from cxr_ray.study.study_file import StudySource, dump_study, load_study
from cxr_ray.study.weights import read_weights
from cxr_ray.tuning import holdout, trials
from cxr_ray.tuning.journal import (
    FAILED,
    FINE_TUNE,
    PROBE,
    PROBE_VERSION,
    RUNNING,
    SearchJournal,
    TrialRecord,
    best_first,
)
from cxr_ray.tuning.plan import FOLDS, SearchPlan, make_plan, with_largest_size
from cxr_ray.tuning.rounds import SearchRound

# The journal is kept under this key. The ignored settings decide only how far a search goes.
SEARCH = Stage(
    "search",
    version=1,
    settings=("task", "prepare", "network", "embedder", "select", "split", "train", "tune"),
    ignored_settings=("tune.trials", "tune.minutes", "tune.finalists"),
    after=("prepare",),
)
TRIALS_FILE = "trials.csv"


@dataclass(frozen=True)
class Search:
    """What `tune` returns.

    `best` has the winner's settings, and best.yaml in `folder` has its whole study. `trials` and
    `holdout` are the tables of trials.csv and holdout.csv.
    """

    folder: AnyPath
    best: dict[str, Any]
    trials: pd.DataFrame
    holdout: pd.DataFrame


def tune(
    study: StudySource,
    out: PathLike,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    update: bool = False,
    quiet: bool = False,
) -> Search:
    """Search a study's `tune:` space into the folder `out`, doing only what is missing there."""
    terminal = Terminal(quiet)
    base = with_size_of_weights(load_study(study, overrides))
    space = read_search_space(base)
    base = with_largest_size(base, space)
    first_round = trials.choose_first_round(base, space)
    settings, images, usable_count, _ = catalog_with_notes(base, terminal)
    if settings.split.kind == "site":
        raise InputError(
            "a search cannot hold out each site in turn, since it would then have seen them all. "
            "Set split.kind: folds or time, or hold one site out as a source."
        )
    base = base.model_copy(update={"split": settings.split})  # A table may have given the split.
    require_trainable(settings, images)
    weights = read_weights(base.network.weights)

    with claim_folder(out) as root:
        folder = RunFolder(root, update, terminal.note)
        folder.require_no_training("tune")
        kept = stored_defaults(settings, base, folder.published.get("settings"))
        settings, base = (with_train_settings(each, kept) for each in (settings, base))
        # study.yaml leaves the defaults unset, or every recipe would get the first one's defaults.
        folder.record_settings(settings, as_written=base)
        migration = Migration(folder)
        with study_session(settings, weights, folder, address, terminal) as context:
            other_weights = grid_values(space.get("network.weights", []))
            prepared = prepare(context, images, other_weights=other_weights)
            plan = make_plan(context, prepared, base, space, usable_count)
            all_weights = [variant.weights for variant in plan.variants.values()]
            key = SEARCH.key(
                replace(context, study=base),
                *all_weights,
                list(prepared.used["pixel_digest"]),
                *source_digests(*base.own_code.values()),
            )
            journal = SearchJournal(
                root / f"{layout.SEARCHES}/{key}", space, plan.tune, base.split.seed, first_round
            )
            if not journal.records:
                journal.import_records(
                    [TrialRecord(**values) for values in migration.old_trials(context, SEARCH)]
                )
            run_stage(context, SELECT, partial(_splits, plan, prepared), [key])
            if (
                folder.published.get(REPORT.name, {}).get("search", key) != key
                or not folder.had_results
            ):
                _reopen_failed_trials(journal)
            rounds = _run_rounds(context, plan, space, journal, first_round)
            return _conclude(context, prepared, plan, space, rounds, key, address)


def _splits(plan: SearchPlan, prepared: PreparedImages) -> StageOutput:
    """Each image's role in the search. Nothing is selected, since that differs between trials."""
    folds = []
    for number in range(FOLDS):
        roles_N = np.full(len(plan.holdout_mask), Role.test, dtype=np.int8)
        roles_N[~plan.holdout_mask] = np.where(plan.folds_N == number, Role.val, Role.train)
        folds.append(Fold(0, number, roles_N, Selection.empty(len(roles_N))))
    return splits_output(folds, prepared)


def _reopen_failed_trials(journal: SearchJournal) -> None:
    """An unfinished search retries the trials that failed in a worker, which may just have died."""
    for record in journal.records.values():
        if record.state == FAILED and record.work:
            record.state = RUNNING


def _reopen_trials_of_older_probe(records: list[TrialRecord]) -> bool:
    """If the trials mix probe versions, reopen those of the older version and return True."""
    older = [record for record in records if record.probe_version != PROBE_VERSION]
    if not 0 < len(older) < len(records):
        return False
    for record in older:
        record.state = RUNNING
    return True


def _run_rounds(
    context: Context, plan: SearchPlan, space: SearchSpace, journal: SearchJournal, first_round: str
) -> list[SearchRound]:
    rounds = [SearchRound(context, plan, journal, first_round)]
    try:
        trials.run_first_round(context, plan, space, journal, rounds[0])
        if first_round == PROBE and _reopen_trials_of_older_probe(rounds[0].ended):
            rounds = [SearchRound(context, plan, journal, first_round)]
            trials.run_first_round(context, plan, space, journal, rounds[0])
        finalists = best_first(rounds[0].ended)[: plan.tune.finalists]
        if first_round == PROBE and finalists:
            rounds.append(SearchRound(context, plan, journal, FINE_TUNE))
            trials.run_finals(context, finalists, rounds[1])
        trials.find_winner(rounds[-1])
    except BaseException:
        # The trials so far are written, but they never replace those of a finished search.
        file = f"unfinished-{TRIALS_FILE}" if context.folder.had_results else TRIALS_FILE
        context.folder.root.write(file, to_csv(trials.trials_table(space, rounds)))
        raise
    return rounds


def _conclude(
    context: Context,
    prepared: PreparedImages,
    plan: SearchPlan,
    space: SearchSpace,
    rounds: list[SearchRound],
    key: str,
    address: str | None,
) -> Search:
    """Compare the winner with the starting settings on the holdout set, and write the results."""
    root = context.folder.root
    terminal = context.terminal
    winner = trials.find_winner(rounds[-1])
    notes = list(plan.notes)
    if winner.stage == FINE_TUNE:
        differences = holdout.compare_by_fine_tuning(
            context, prepared, plan, winner.settings, address
        )
        if plan.base.audit.enabled:
            notes += find_models(root.path_of("best")).read_cautions()
    else:
        differences = holdout.compare_by_probe(context, prepared, plan, winner.settings)
    seen = seen_set_cautions(plan.study(winner.settings), prepared.used)
    notes = list(dict.fromkeys([*seen, *notes]))
    report = SearchReport(
        description=context.study.description,
        tune=plan.tune,
        space=space,
        classes=plan.classes,
        trials=trials.trials_table(space, rounds),
        winner=winner.trial,
        differences=differences,
        searched_patients=len(np.unique(plan.cohort.groups_N)),
        holdout_patients=len(np.unique(prepared.cohort.groups_N[plan.holdout_mask])),
        notes=notes,
    )
    best_study = holdout.study_after_search(plan, prepared, winner.settings)
    files = {
        TRIALS_FILE: to_csv(report.trials),
        "best.yaml": dump_study(best_study).encode(),
        "holdout.csv": to_csv(differences),
        layout.REPORT: report.render().encode(),
    }
    output = StageOutput(files, details={"search": key})
    run_stage(context, replace(REPORT, after=()), lambda: output, list(files.values()))

    if (table := report.holdout_table()) is not None:
        terminal.print_table("Best, against start", table)
    headline, *points = report.summary()
    terminal.print(headline, *(f"- {point}" for point in points))
    terminal.print(
        f"Settings: {root.path_of('best.yaml')}", f"Report: {root.path_of(layout.REPORT)}"
    )
    return Search(as_path(root.path), winner.settings, report.trials, differences)

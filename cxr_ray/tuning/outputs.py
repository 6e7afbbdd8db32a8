"""A search's files, and its summary in the terminal."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.cohort.chosen import Selection
from cxr_ray.cohort.folds import Fold, splits_table
from cxr_ray.cohort.splits import Role
from cxr_ray.report.comparison import NOTHING, conclusion, difference_table
from cxr_ray.report.search import SearchPage, render_search
from cxr_ray.report.tables import listing
from cxr_ray.report.verdict import cautions
from cxr_ray.stages.prepare import Prepared
from cxr_ray.stages.report import REPORT
from cxr_ray.stages.tables import read_audit
from cxr_ray.study.file import dump_study
from cxr_ray.study.folder import SPLITS
from cxr_ray.study.settings import Study
from cxr_ray.study.space import Space, Span
from cxr_ray.study.storage import Folder
from cxr_ray.tuning.holdout import BEST
from cxr_ray.tuning.ledger import FAILED, FINE_TUNE, PROBE, STOPPED, Attempt
from cxr_ray.tuning.plan import FOLDS, Plan

TRIALS, BEST_STUDY, HOLDOUT = "trials.csv", "best.yaml", "holdout.csv"
RESULTS = ["state", "objective", "images_kept", "probe_auroc", "finetune_auroc", "same_as", "error"]
MOST_CAUSES = 5


def write_splits(prepared: Prepared, plan: Plan, aside_N: np.ndarray, key: str) -> None:
    """Who has which role in the search. What is selected differs from trial to trial."""
    folder, folds = prepared.context.folder, []
    if folder.finished("select", key):
        return
    for fold in range(FOLDS):
        roles_N = np.full(len(aside_N), Role.test, dtype=np.int8)
        roles_N[~aside_N] = np.where(plan.folds_N == fold, Role.val, Role.train)
        folds.append(Fold(0, fold, roles_N, Selection.of_nothing(len(roles_N))))
    folder.files.write_table(SPLITS, splits_table(folds, prepared.image_ids))
    folder.finish("select", key, [SPLITS])


def write_trials(files: Folder, space: Space, rounds: dict[str, list[Attempt]]) -> pd.DataFrame:
    """A row per trial. A finalist keeps the objective of its probe, so that the column compares."""
    rows: dict[int, dict[str, Any]] = {}
    for stage, attempts in rounds.items():
        for attempt in attempts:
            first = {
                "trial": attempt.trial,
                **{name: _cell(value) for name, value in attempt.settings.items()},
                "objective": attempt.objective,
                "images_kept": attempt.kept,
                "same_as": attempt.same_as,
            }
            row = rows.setdefault(attempt.trial, first)
            row |= {"state": attempt.state, "error": attempt.error, f"{stage}_auroc": attempt.auroc}
    table = pd.DataFrame(
        [rows[trial] for trial in sorted(rows)], columns=["trial", *space, *RESULTS], dtype=object
    )
    table = table.astype(dict.fromkeys(RESULTS[1:5], float) | {"trial": int, "same_as": "Int64"})
    files.write_csv(TRIALS, pa.Table.from_pandas(table, preserve_index=False))
    return table


def write_best(files: Folder, study: Study) -> None:
    files.write(BEST_STUDY, dump_study(study).encode())


def conclude(
    prepared: Prepared,
    plan: Plan,
    aside_N: np.ndarray,
    space: Space,
    trials: pd.DataFrame,
    winner: Attempt,
    scored: pd.DataFrame,
    notes: list[str],
    key: str,
) -> None:
    context, files = prepared.context, prepared.context.folder.files
    headline, *details = conclusion(scored, BEST) if len(scored) else [NOTHING]
    headline = f"On the patients set aside, {headline}" if len(scored) else headline
    points = [
        *_account(prepared, plan, aside_N, trials, winner),
        *details,
        *notes,
        *(
            cautions(audit)
            if (audit := read_audit(files / BEST)) and winner.stage == FINE_TUNE
            else ()
        ),
        *_failures(trials),
    ]
    page = SearchPage(
        description=context.study.description,
        headline=headline,
        points=points,
        holdout=difference_table(scored, BEST) if len(scored) else None,
        trials=trials,
        settings=list(space),
        ranges=[name for name, values in space.items() if isinstance(values, Span)],
        figure=f"{PROBE if trials['probe_auroc'].notna().any() else FINE_TUNE}_auroc",
        winner=winner.trial,
    )
    files.write_csv(HOLDOUT, pa.Table.from_pandas(scored, preserve_index=False))
    files.write(REPORT, render_search(page).encode())
    context.folder.finish("report", key, [TRIALS, BEST_STUDY, HOLDOUT, REPORT])
    if page.holdout is not None:
        context.terminal.table("Best, against start", page.holdout)
    context.terminal.say(
        headline,
        *(f"- {point}" for point in points),
        f"Settings: {files.at(BEST_STUDY)}",
        f"Report: {files.at(REPORT)}",
    )


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict) else value


def _account(
    prepared: Prepared, plan: Plan, aside_N: np.ndarray, trials: pd.DataFrame, winner: Attempt
) -> list[str]:
    groups = [len(np.unique(prepared.cohort.groups_N[mask_N])) for mask_N in (~aside_N, aside_N)]
    settings = ", ".join(f"{name} = {value}" for name, value in winner.settings.items())
    where = " in the worst subgroup" * (plan.tune.objective == "worst_subgroup")
    cost = f", less {plan.tune.image_cost:g} × the share of images kept" * bool(
        plan.tune.image_cost
    )
    stopped, failed = ((trials["state"] == state).sum() for state in (STOPPED, FAILED))
    model = "a linear probe" if winner.stage == PROBE else "fine-tuning"
    return [
        f"Trial {winner.trial} won: {settings}. Its validation AUROC of {winner.auroc:.3f} is the "
        "best of many, and so too high to report.",
        f"Of {len(trials):,} trials, {trials['same_as'].count():,} repeated another's work and "
        f"were not trained again, {stopped:,} were stopped early, and {failed:,} failed.",
        f"The search saw {groups[0]:,} patients. Another {groups[1]:,} were set aside, and only "
        f"the winner and the starting settings were scored on them, by {model}.",
        f"The objective was validation AUROC within sources{where}{cost}, over "
        f"{listing(plan.classes)}.",
    ]


def _failures(trials: pd.DataFrame) -> list[str]:
    failed = trials.dropna(subset="error")
    lines = [f"Trial {row.trial} failed: {row.error}" for row in failed[:MOST_CAUSES].itertuples()]
    return lines + [f"{TRIALS} has the other causes."] * (len(failed) > MOST_CAUSES)

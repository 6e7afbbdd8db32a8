"""Which trials a search runs in each of its rounds, and the table of their results."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from cxr_ray.errors import InputError, RunError
from cxr_ray.recipes import RECIPES
from cxr_ray.stages.runner import Context
from cxr_ray.study.search_space import SearchSpace, grid_values
from cxr_ray.study.settings import RECIPE_SETTINGS, Study
from cxr_ray.tuning.journal import FINE_TUNE, PROBE, SearchJournal, TrialRecord, best_first
from cxr_ray.tuning.plan import SearchPlan, Settings
from cxr_ray.tuning.rounds import SearchRound

MAX_REPEATS_IN_A_ROW = 100  # A small space would otherwise fill a time budget with repeats.
RESULT_TYPES = {
    "state": object,
    **dict.fromkeys(("objective", "images_kept", "probe_auroc", "finetune_auroc"), float),
    "same_as": "Int64",
    "error": object,
}


def choose_first_round(study: Study, space: SearchSpace) -> str:
    assert study.tune
    if study.split.protocol == "paper":
        raise InputError("tune sets patients aside, which split.protocol: paper cannot do")
    training_settings = [name for name in space if name.startswith("train.")]
    if study.tune.probe and training_settings:
        raise InputError(
            f"tune.probe: a probe cannot tell what `{training_settings[0]}` does; set it to false"
        )
    recipes = grid_values(space.get("train.recipe", [study.train.recipe]))
    if "train.size" in space and "probe" in recipes:
        raise InputError("tune.space: the recipe `probe` is searched at one train.size at a time")
    unused = sorted(space.keys() & {f"train.{name}" for name in RECIPE_SETTINGS})
    if recipes == ["probe"] and unused:
        raise InputError(f"tune.space: the recipe `probe` does not use `{unused[0]}`")
    return FINE_TUNE if training_settings or study.tune.probe is False else PROBE


def run_first_round(
    context: Context,
    plan: SearchPlan,
    space: SearchSpace,
    journal: SearchJournal,
    round_: SearchRound,
) -> None:
    """Try Optuna's suggestions until the trials or the minutes are used up."""
    seconds = 60 * (plan.tune.minutes or float("inf"))

    def is_new_work(number: int) -> bool:
        record = journal.records.get((round_.name, number))
        return not record or bool(record.work and record.same_as is None)

    def trials() -> Iterator[tuple[int, Settings]]:
        for number in range(journal.max_trials):
            if earlier := journal.records.get((round_.name, number)):
                yield number, earlier.settings
                continue
            only_repeats = not any(map(is_new_work, range(number - MAX_REPEATS_IN_A_ROW, number)))
            if number and plan.tune.minutes and (round_.seconds() >= seconds or only_repeats):
                return
            yield number, journal.suggest(number)

    first_rung = None
    if round_.name == FINE_TUNE and plan.tune.halving:
        # A one-cycle learning rate peaks a quarter of the way in, where low rates would look best.
        recipes = grid_values(space.get("train.recipe", [plan.base.train.recipe]))
        has_one_cycle = any(phase.one_cycle for name in recipes for phase in RECIPES[name].phases)
        first_rung = 50 if has_one_cycle else 25  # percent of the training
    with context.terminal.progress("Probing" if round_.name == PROBE else "Fine-tuning", 1) as bar:
        round_.on_end = lambda: bar.set(
            max(len(round_.ended) / journal.max_trials, round_.seconds() / seconds)
        )
        round_.run(trials(), journal.max_trials, first_rung)


def run_finals(context: Context, finalists: list[TrialRecord], round_: SearchRound) -> None:
    with context.terminal.progress("Fine-tuning the best", len(finalists)) as bar:
        round_.on_end = bar.advance
        round_.run([(record.trial, record.settings) for record in finalists], len(finalists))


def find_winner(last_round: SearchRound) -> TrialRecord:
    if ranked := best_first(last_round.ended):
        return ranked[0]
    raise RunError(
        f"no trial succeeded; trials.csv has each cause. The first is: {last_round.ended[0].error}"
    )


def trials_table(space: SearchSpace, rounds: list[SearchRound]) -> pd.DataFrame:
    """A row for each trial. A finalist keeps its probe's objective, so that rows are comparable."""
    rows: dict[int, dict[str, Any]] = {}
    for record in (record for round_ in rounds for record in round_.ended):
        settings = {
            k: json.dumps(v) if isinstance(v, dict) else v for k, v in record.settings.items()
        }
        first_results = {
            "objective": record.objective,
            "images_kept": record.kept,
            "same_as": record.same_as,
        }
        row = rows.setdefault(record.trial, {"trial": record.trial, **settings, **first_results})
        row |= {"state": record.state, "error": record.error, f"{record.stage}_auroc": record.auroc}
    table = pd.DataFrame(
        [rows[n] for n in sorted(rows)], columns=["trial", *space, *RESULT_TYPES], dtype=object
    )
    return table.astype(RESULT_TYPES | {"trial": int})

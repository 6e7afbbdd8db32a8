"""The report of a search. It holds no patient's image or id."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import pandas as pd

from cxr_ray.evaluation.subgroups import quantile_bands
from cxr_ray.report.comparison import NOTHING_TO_COMPARE, describe_difference, difference_table
from cxr_ray.report.rendering import render
from cxr_ray.report.tables import DASH, format_number, join_words
from cxr_ray.study.search_space import SearchRange, SearchSpace
from cxr_ray.study.settings import TuneSettings

MAX_TRIALS_SHOWN = 20
MAX_FAILURES_SHOWN = 5
MAX_HEAT_MAPS = 6
BANDS_OF_A_RANGE = 8
SETTINGS_OF_THE_PAPER = ("select.threshold", "select.quantile", "select.buckets")  # shown first
SCORE_TITLES = {"probe_auroc": "Probe", "finetune_auroc": "Fine-tuned", "objective": "Objective"}


class HeatMap(NamedTuple):
    title: str
    corner: str
    cells: pd.DataFrame
    shades: pd.DataFrame  # from 0 to 1


@dataclass(frozen=True, kw_only=True)
class SearchReport:
    description: str
    tune: TuneSettings
    space: SearchSpace
    classes: list[str]  # those in the objective
    trials: pd.DataFrame  # as in trials.csv
    winner: int
    differences: pd.DataFrame  # as in holdout.csv
    searched_patients: int
    holdout_patients: int
    notes: list[str]

    def holdout_table(self) -> pd.DataFrame | None:
        return None if self.differences.empty else difference_table(self.differences, "best")

    def summary(self) -> list[str]:
        """A headline, followed by the points below it."""
        headline, details = NOTHING_TO_COMPARE, []
        if not self.differences.empty:
            headline, *details = describe_difference(self.differences, "best")
            headline = f"On the patients set aside, {headline}"
        failed = self.trials.dropna(subset="error")
        failures = [f"Trial {row.trial} failed: {row.error}" for row in failed.itertuples()]
        if len(failures) > MAX_FAILURES_SHOWN:
            failures[MAX_FAILURES_SHOWN:] = ["trials.csv has the other causes."]
        return [headline, *self._describe_search(), *details, *self.notes, *failures]

    def render(self) -> str:
        from cxr_ray.report.figures import tradeoff_figure  # Matplotlib is slow to import.
        from cxr_ray.report.plotting import data_uri

        column = "probe_auroc" if self.trials["probe_auroc"].notna().any() else "finetune_auroc"
        scored = self.trials[self.trials["state"] != "stopped"].dropna(subset=column)
        is_winner = scored["trial"] == self.winner
        values = {
            "report": self,
            "tradeoff": data_uri(tradeoff_figure(scored["images_kept"], scored[column], is_winner)),
            "maps": self._heat_maps(scored, column),
            "best": self._best_trials(scored),
        }
        return render("search.html", values)

    def _describe_search(self) -> list[str]:
        winner = self.trials.set_index("trial").loc[self.winner]
        settings = ", ".join(f"{name} = {winner[name]}" for name in self.space)
        was_fine_tuned = pd.notna(winner["finetune_auroc"])
        auroc = winner["finetune_auroc" if was_fine_tuned else "probe_auroc"]
        states = self.trials["state"].value_counts()
        objective = "validation AUROC within sources"
        if self.tune.objective == "worst_subgroup":
            objective += " in the worst subgroup"
        if self.tune.image_cost:
            objective += f", less {self.tune.image_cost:g} × the share of images kept"
        return [
            f"Trial {self.winner} won: {settings}. Its validation AUROC of {auroc:.3f} is the best "
            "of many, and so too high to report.",
            f"Of {len(self.trials):,} trials, {self.trials['same_as'].count():,} repeated "
            f"another's work and were not trained again, {states.get('stopped', 0):,} were stopped "
            f"early, and {states.get('failed', 0):,} failed.",
            f"The search saw {self.searched_patients:,} patients. "
            f"Another {self.holdout_patients:,} were set aside, and only the winner and the "
            "starting settings were scored on them, "
            f"by {'fine-tuning' if was_fine_tuned else 'a linear probe'}.",
            f"The objective was {objective}, over {join_words(self.classes)}.",
        ]

    def _best_trials(self, scored: pd.DataFrame) -> pd.DataFrame:
        rows = scored[scored["same_as"].isna()].nlargest(MAX_TRIALS_SHOWN, "objective")
        table = rows[list(self.space)].map(_setting_text)
        table["Images"] = rows["images_kept"].map("{:,.0f}".format)
        for column, title in SCORE_TITLES.items():
            if rows[column].notna().any():
                table[title] = rows[column].map(format_number)
        return table.set_axis([f"{n} (winner)" if n == self.winner else n for n in rows["trial"]])

    def _heat_maps(self, scored: pd.DataFrame, auroc_column: str) -> list[HeatMap]:
        """For pairs of settings, the mean over the trials in each cell."""
        names = [name for name in SETTINGS_OF_THE_PAPER if name in self.space]
        names += [name for name in self.space if name not in names]
        maps = []
        for number, (down, across) in enumerate(list(combinations(names, 2))[:MAX_HEAT_MAPS]):
            axes = [self._axis_labels(scored[name]) for name in (down, across)]
            figures = [("Validation AUROC", auroc_column, "{:.3f}")]
            if number == 0 and scored["images_kept"].nunique() > 1:
                figures.append(("Images kept", "images_kept", "{:,.0f}"))
            for title, column, number_format in figures:
                means = scored[column].groupby(axes, observed=True).mean().unstack()
                cells = means.map(number_format.format, na_action="ignore").fillna(DASH)
                above_lowest = (means - means.min(axis=None)).fillna(0)
                shades = above_lowest / (above_lowest.max(axis=None) or 1)
                maps.append(HeatMap(title, f"{down} ↓, {across} →", cells, shades))
        return maps

    def _axis_labels(self, values: pd.Series) -> pd.Series:
        """Each value as an ordered category. A range with many values is divided into bands."""
        if isinstance(self.space[values.name], SearchRange) and values.nunique() > BANDS_OF_A_RANGE:
            labels = quantile_bands(values.astype(float), BANDS_OF_A_RANGE)
        else:
            labels = values.map(_setting_text)
        order = labels[values.sort_values().index].unique()
        return labels.astype(pd.CategoricalDtype(order, ordered=True))


def objective_notes(
    too_rare: list[str], with_shortcut: list[str], only_shortcuts: bool
) -> list[str]:
    """Why classes are missing from a search's objective, or why they should have been."""
    notes = []
    if too_rare:
        notes.append(
            f"The objective leaves out {join_words(too_rare)}: no source has enough of both labels."
        )
    if with_shortcut:
        start = (
            "The search may reward a shortcut for" if only_shortcuts else "The objective leaves out"
        )
        notes.append(f"{start} {join_words(with_shortcut)}: a shortcut alone predicts it.")
    return notes


def _setting_text(value: object) -> str:
    return "null" if value is None else str(value)

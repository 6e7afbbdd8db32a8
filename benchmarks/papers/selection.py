"""Whether selection beats chance on NIH, by probes, and what it does to the mix of patients.

    python -m benchmarks.papers.selection DATA/nih runs/selection results/selection.csv

30% of the patients are set aside. The methods and the ideas are tried on the others, in 5 × 3
folds. Only random, VarPEDIS and the best of that stage then meet those set aside.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.papers.embedded import embedded
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.selection import select_training_images
from cxr_ray.cohort.splits import fold_numbers, holdout_mask
from cxr_ray.evaluation.differences import WORST_SUBGROUP, paired_differences
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.probes import embedding_probe_scores, standardise
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.study.settings import SelectSettings, SplitSettings

HOLDOUT, SEEDS, FOLDS = 0.3, 5, 3
BUDGETS, MIX_BUDGET = (10, 25, 50, 100), 25
Chooser = Callable[[Cohort, np.ndarray, np.ndarray, int, np.random.Generator], np.ndarray]


def method(**settings: object) -> Chooser:
    def choose(cohort, embeddings, candidates, budget, rng):
        rule = SelectSettings(budget=budget, **settings)
        return select_training_images(cohort, embeddings, candidates, rule, rng).selected_N

    return choose


def idea(rank: Callable[[pd.DataFrame], pd.Series]) -> Chooser:
    """Keep each class's lowest ranks, and of equals any."""

    def choose(cohort, embeddings, candidates, budget, rng):
        findings = (cohort.labels_NC == 1).sum(axis=1)
        table = pd.DataFrame(
            {"class": cohort.primary_class_N, "group": cohort.groups_N, "findings": findings}
        )
        table = table[candidates].sample(frac=1, random_state=rng)
        places = rank(table).groupby(table["class"]).rank(method="first")
        return np.isin(np.arange(len(cohort)), places.index[places <= budget])

    return choose


CHOOSERS = {
    "random": method(method="random"),
    "varpedis": method(method="varpedis"),
    "varpedis, quantile 0.1": method(method="varpedis", quantile=0.1),
    "varpedis, 4 centroids": method(method="varpedis", centroids=4),
    "varpedis, densest": method(method="varpedis", prototype="densest"),
    "varpedis, euclidean": method(method="varpedis", similarity="euclidean"),
    "kcenter": method(method="kcenter"),
    "herding": method(method="herding"),
    "idea: a film per patient": idea(lambda table: table.groupby(["class", "group"]).cumcount()),
    "idea: most findings": idea(lambda table: -table["findings"]),
    "idea: fewest findings": idea(lambda table: table["findings"]),
    "all": method(method="all"),
}


def mix(images: pd.DataFrame, classes: np.ndarray, selected: np.ndarray) -> dict[str, float]:
    """Each class weighs the same. `skew` is how far a class's share lies from one half."""
    traits = {
        "female": images["sex"] == "F",
        "over 50": images["age"] > 50,
        "AP": images["view"] == "AP",
    }
    shares = pd.DataFrame(traits)[selected].groupby(classes[selected]).mean()
    return {**shares.mean(), **(shares - 0.5).abs().mean().add_suffix(" skew")}


def main(nih: str, runs: str, out: str) -> None:
    study = {"sources": {"nih": {"path": nih, "partial": True}}}
    prepared, embeddings = embedded(study, Path(runs))
    cohort, images, classes = (
        prepared.cohort,
        prepared.used,
        prepared.preparer.context.study.classes,
    )
    features, aside = standardise(embeddings), holdout_mask(cohort, SplitSettings(), HOLDOUT)
    folds = np.full((SEEDS, len(cohort)), -1)
    for seed in range(SEEDS):
        folds[seed, ~aside] = fold_numbers(cohort.subset(~aside), SplitSettings(folds=FOLDS), seed)

    def probes(name: str, budget: int, confirm: bool) -> tuple[list[Predictions], pd.Series]:
        predictions, facts = [], []
        for seed, fold in np.ndindex(SEEDS, FOLDS):
            test = np.flatnonzero(aside if confirm else folds[seed] == fold)
            rng = np.random.default_rng([seed, fold])
            kept = CHOOSERS[name](cohort, embeddings, ~aside & (folds[seed] != fold), budget, rng)
            scores = embedding_probe_scores(features, cohort.labels_NC, kept, test)
            predictions.append(
                Predictions.without_decisions(RunId(seed, fold, 0), test, cohort.labels_NC, scores)
            )
            facts.append({"images": kept.sum(), **mix(images, cohort.primary_class_N, kept)})
        return predictions, pd.DataFrame(facts).mean()

    def stage(names: list[str], budget: int, confirm: bool) -> pd.DataFrame:
        models, facts = zip(*(probes(name, budget, confirm) for name in names), strict=True)
        # Subgroups take ten times as long, so only one budget has them.
        known = images if budget == MIX_BUDGET else images.assign(sex=None, age=None, view=None)
        table = paired_differences(dict(zip(names, models, strict=True)), known, classes)
        table = table[table["class"].isin([MEAN, WORST_SUBGROUP])].drop(columns="trainings")
        table = table.join(pd.DataFrame(facts, names), on="run")
        table["detail"] = table["detail"].mask(table["class"] == MEAN)
        return table.assign(budget=budget, patients="set aside" if confirm else "development")

    names = list(CHOOSERS)
    tried = pd.concat(stage(names if b == MIX_BUDGET else names[:-1], b, False) for b in BUDGETS)
    best = (
        tried[(tried["class"] == MEAN) & (tried["run"] != "all")]
        .groupby("run")["difference"]
        .mean()
        .idxmax()
    )
    finalists = list(dict.fromkeys(["random", "varpedis", best]))
    table = pd.concat([tried, *(stage(finalists, budget, True) for budget in BUDGETS)])
    table = table.rename(columns={"run": "method", "class": "figure"})
    table.set_index(["patients", "budget", "method", "figure"]).round(4).to_csv(out)


if __name__ == "__main__":
    main(*sys.argv[1:])

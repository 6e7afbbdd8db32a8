"""The report's first screen: what was predicted, on whom, how well, and how far that holds."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.catalog.readers import READERS
from cxr_ray.catalog.seen_sets import sets_seen_by_weights
from cxr_ray.report.count_tables import describe_size
from cxr_ray.report.methods import network_name
from cxr_ray.report.tables import format_share, join_names
from cxr_ray.study.public_weights import known_sets
from cxr_ray.study.settings import Study

# Where the scores come from: this study's training, an earlier study's models, or a file.
Origin = Literal["training", "models", "file"]
MAX_CLASSES_IN_WORDS = 3


class Overview(NamedTuple):
    title: str
    predicted: str
    population: str
    scope: str  # where the figures can be expected to hold


def make_overview(
    study: Study, used: pd.DataFrame, is_tested_N: np.ndarray, origin: Origin
) -> Overview:
    """A final model has no test images."""
    tested = used[is_tested_N]
    names = join_names(study.classes)
    is_few = len(study.classes) <= MAX_CLASSES_IN_WORDS
    title = f"{names if is_few else f'{len(study.classes)} findings'} on chest radiographs"
    question = (
        "Whether a frontal chest radiograph shows "
        f"{'each of ' if study.classes[1:] else ''}{names}."
    )
    if study.task.kind == "multiclass":
        question = f"Which one of {names} a frontal chest radiograph shows."
    trained = (
        "network"
        if study.recipe.phases
        else "network's features were kept fixed, and a linear classifier on them"
    )
    model = {
        "training": f"A {network_name(study)} {trained} was trained for this study.",
        "models": f"The {network_name(study)} models come unchanged from an earlier study.",
        "file": "The scores come from a file; cxr-ray has not seen the model itself.",
    }[origin]
    sources = join_names([f"“{name}”" for name in study.sources])
    reference = f"The reference standard is the labels that came with {sources}."
    population = "No patient was set aside for a test."
    if len(tested):
        population = f"{_describe_population(study, tested)} {_describe_test(study, used, origin)}"
    return Overview(
        title, f"{question} {model} {reference}", population.strip(), _scope(study, origin)
    )


def describe_operating_point(study: Study, metrics: pd.DataFrame) -> list[str]:
    """Sensitivity and specificity in words. A class whose figures the audit withholds gets none."""
    if metrics.empty:
        return []
    values = metrics.pivot(index="class", columns="metric", values="mean").loc[list(study.classes)]
    values = values.dropna(subset=["sensitivity", "specificity"])
    cases = f"{study.evaluation.unit}s"
    if len(values) > 1:
        sensitivity, specificity = (
            f"{format_share(values[name].min())} to {format_share(values[name].max())}"
            for name in ("sensitivity", "specificity")
        )
        return [f"By finding, the sensitivity is {sensitivity} and the specificity {specificity}."]
    by_name = metrics.set_index(["class", "metric"])

    def with_interval(name: str, metric: str) -> str:
        value, low, high = map(
            format_share, by_name.loc[(name, metric), ["mean", "ci_low", "ci_high"]]
        )
        return f"{value} ({low}–{high})"

    sentences = []
    for name, row in values.iterrows():
        sentence = (
            f"The model finds {with_interval(name, 'sensitivity')} of the {cases} with {name}, and "
            f"clears {with_interval(name, 'specificity')} of those without"
        )
        for target in ("sensitivity", "specificity"):
            if wanted := study.evaluation.value(target, name):
                sentence += f", at a threshold chosen for {format_share(wanted)} {target}"
        prevalence = study.evaluation.value("prevalence", name)
        if prevalence and pd.notna(ppv := row["ppv_at_prevalence"]):
            sentence += (
                f". Where {format_share(prevalence)} have it, {format_share(ppv)} of the model's "
                "positive results would be right"
            )
        sentences.append(f"{sentence}.")
    return sentences


def _describe_population(study: Study, tested: pd.DataFrame) -> str:
    people = tested.drop_duplicates("group")
    facts = []
    if people["age"].notna().any():
        facts.append(f"median age {people['age'].median():.0f}")
    if len(sexes := people["sex"][people["sex"].isin(["F", "M"])]):
        facts.append(f"{(sexes == 'F').mean():.0%} female")
    text = describe_size(tested) + (f" ({', '.join(facts)})" if facts else "")
    text += f" from {join_names(sorted(tested['site'].unique()))}"
    if years := describe_years(study, tested):
        text += f", dated {years}"
    return f"{text}."


def describe_years(study: Study, images: pd.DataFrame) -> str:
    """For example, `2017 to 2020`. It is empty if no image has its true date."""
    sources = [x for x, source in study.sources.items() if READERS[source.kind or x].has_true_dates]
    images = images[images["source"].isin(sources)]
    years = sorted({date[:4] for date in images["date"].dropna()})
    return " to ".join(dict.fromkeys(years[:1] + years[-1:]))


def _describe_test(study: Study, used: pd.DataFrame, origin: Origin) -> str:
    split = study.split
    if origin != "training":
        return ""
    text = {
        "folds": f"They were tested by {split.folds}-fold cross-validation.",
        "given": "They are the test set that the source itself defines.",
        "source": "The model was trained on the other sources.",
        "time": f"The model was trained on images from before {split.test_from}.",
        "site": "Each site was tested by a model that was trained on the other sites.",
        "rest": "They had been set aside before the settings were chosen.",
    }[split.kind]
    is_by_patient = used["patient"].notna().all() and split.protocol == "patient"
    if (
        is_by_patient
        and not sets_seen_by_weights(study, used)
        and known_sets(study.network) is not None
    ):
        text += " No patient was in both training and test."
    return text


def _scope(study: Study, origin: Origin) -> str:
    if origin == "file":
        return (
            "If the model was trained on any of these patients, the figures are too high. "
            "cxr-ray cannot check that."
        )
    if origin == "models" or study.split.kind in ("site", "source"):
        return (
            "The figures hold for the places that were tested. Another hospital may differ again."
        )
    if study.split.kind == "all":
        return ""
    return "No hospital was held out for the test, so expect lower figures at a new one."

"""All that is fixed before a search: its patients, its folds, its classes and its pixels."""

import math
from dataclasses import dataclass, replace
from itertools import compress, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cluster.placement import TrainingDemand
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.folds import fold_numbers, set_aside
from cxr_ray.errors import InputError
from cxr_ray.evaluation.audit import Tested, gather_clues
from cxr_ray.evaluation.draws import Draws
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.shortcuts import BORDER_LIMIT, find_offer
from cxr_ray.evaluation.yardstick import LEAST_IN_SOURCE, Yardstick
from cxr_ray.report.tables import listing
from cxr_ray.stages.context import Context
from cxr_ray.stages.preparing.stage import Prepared
from cxr_ray.stages.preparing.stock import settle_precision
from cxr_ray.stages.survey import resolved
from cxr_ray.stages.training.stage import training_demand
from cxr_ray.study.file import with_settings
from cxr_ray.study.settings import SMALLEST_SIZE, Split, Study, Tune
from cxr_ray.study.space import STOCKED, Space, values_of
from cxr_ray.study.storage import key_of
from cxr_ray.study.store import Shelf
from cxr_ray.study.weights import read_weights

FOLDS = 3  # a probe is validated on each, and a fine-tuning on the first
MOST_STOCKS = 32
Settings = dict[str, Any]


class Stocked(NamedTuple):
    """The images under one `prepare` and one `network`."""

    pixels: Shelf
    embeddings: Shelf
    weights: bytes | None


@dataclass(frozen=True)
class Plan:
    """It holds only the searched images, so no trial can touch those set aside."""

    base: Study  # as the user gave it, so that a recipe still brings its own defaults
    tune: Tune
    cohort: Cohort
    digests: tuple[str, ...]
    folds_N: np.ndarray
    yardstick: Yardstick
    stocks: dict[str, Stocked]
    demand: TrainingDemand  # of the largest fine-tuning
    usable: int  # images of the whole study, which decide the defaults of `fast`

    @property
    def classes(self) -> list[str]:
        """Those in the objective."""
        return [self.base.classes[column] for column in self.yardstick.whole]

    def study(self, settings: Settings) -> Study:
        study = with_settings(self.base, settings, "these settings")
        return resolved(study, self.base.classes, self.usable)

    def stock(self, study: Study) -> Stocked:
        return self.stocks[stock_key(study)]

    def auroc(self, scores_by_fold: list[np.ndarray]) -> float:
        """Of scores for the first folds' validation images."""
        runs = _validations(self.cohort, self.folds_N, scores_by_fold)
        draws = Draws.of(runs, self.cohort.groups_N, draws=0)
        if self.tune.objective == "worst_subgroup":
            return float(np.nanmin(self.yardstick.by_subgroup(runs, draws)))
        return float(np.nanmean(self.yardstick.by_class(runs, draws)))


def stock_key(study: Study) -> str:
    return key_of(study.prepare.model_dump(), study.network.model_dump())


def with_room(study: Study, space: Space) -> Study:
    """Pixels are stored once, at the largest size that any trial needs."""
    if (
        math.prod(len(values_of(v)) for name, v in space.items() if name.startswith(STOCKED))
        > MOST_STOCKS
    ):
        raise InputError(
            f"tune.space: over {MOST_STOCKS} ways to prepare and embed the images; give fewer"
        )
    largest = max([study.train.size, *values_of(space.get("train.size", []))])
    if study.prepare.size and study.prepare.size < largest:
        raise InputError(f"prepare.size is less than train.size {largest} in tune.space; raise it")
    return with_settings(study, {"prepare.size": study.prepare.size or largest}, "tune.space")


def make_plan(
    base: Study, space: Space, prepared: Prepared, usable: int
) -> tuple[Plan, np.ndarray, list[str]]:
    """Also gives the images that are set aside, and notes on the classes."""
    context, study = prepared.context, prepared.context.study
    assert study.tune
    aside_N = set_aside(prepared.cohort, study.split, study.tune.holdout)
    rows = np.flatnonzero(~aside_N)
    cohort = replace(prepared.cohort.subset(rows), searched_N=np.zeros(len(rows), dtype=bool))
    images = prepared.used.iloc[rows].reset_index(drop=True)
    folds_N = fold_numbers(cohort, Split(folds=FOLDS, seed=study.split.seed))
    frames_ND = prepared.stock.frames.get(list(images["digest"]))[:]
    yardstick, notes = _yardstick(study, cohort, images, folds_N, frames_ND)
    base = base.model_copy(update={"task": study.task, "tune": None})
    plan = Plan(
        base,
        study.tune,
        cohort,
        tuple(images["digest"]),
        folds_N,
        yardstick,
        {},
        _largest_demand(base, space),
        usable,
    )

    varied = {name: values_of(values) for name, values in space.items() if name.startswith(STOCKED)}
    smallest = {"train.size": SMALLEST_SIZE}  # so that no `prepare.size` is refused for it
    for values in [(), *product(*varied.values())]:
        variant = plan.study(dict(zip(varied, values, strict=False)) | smallest)
        plan.stocks[stock_key(variant)] = _stocked(replace(context, study=variant), prepared)
    return plan, aside_N, notes


def _largest_demand(base: Study, space: Space) -> TrainingDemand:
    names = [name for name in ("train.recipe", "train.size", "train.batch_size") if name in space]
    corners = (
        dict(zip(names, values, strict=True))
        for values in product(*(values_of(space[n]) for n in names))
    )
    return max(training_demand(with_settings(base, corner, "tune.space")) for corner in corners)


def _stocked(context: Context, prepared: Prepared) -> Stocked:
    study, first = context.study, prepared.context.study
    if stock_key(study) != stock_key(first):
        context, precision = (
            replace(context, weights=read_weights(study.network.weights)),
            prepared.precision,
        )
        if (study.network, study.prepare.precision) != (first.network, first.prepare.precision):
            precision = settle_precision(context)
        prepared = replace(prepared, context=context, precision=precision)
    return Stocked(prepared.stock.pixels, prepared.stock.embeddings, context.weights)


def _validations(
    cohort: Cohort, folds_N: np.ndarray, scores_by_fold: list[np.ndarray]
) -> list[Predictions]:
    return [
        Predictions.of_scores(
            RunId(0, fold, 0), np.flatnonzero(folds_N == fold), cohort.labels_NC, scores_NC
        )
        for fold, scores_NC in enumerate(scores_by_fold)
    ]


def _yardstick(
    study: Study, cohort: Cohort, images: pd.DataFrame, folds_N: np.ndarray, frames_ND: np.ndarray
) -> tuple[Yardstick, list[str]]:
    """Over the classes that every fold can judge, and that the frame does not give away."""
    runs = _validations(cohort, folds_N, [cohort.labels_NC[folds_N == n] for n in range(FOLDS)])
    draws, everything = Draws.of(runs, cohort.groups_N, draws=1), range(len(study.classes))
    candidates = Yardstick.of(runs, images, everything)
    in_folds_FC = [
        ~np.isnan(candidates.by_class([run], draws)[:, 0]) for run in runs if candidates.whole
    ]
    columns = (
        list(compress(candidates.whole, np.all(in_folds_FC, axis=0))) if candidates.whole else []
    )
    if not columns:
        raise InputError(
            f"no class can be tuned: none has a source with {LEAST_IN_SOURCE} searched patients "
            f"who have it and {LEAST_IN_SOURCE} who do not. A gain would only be in the shortcut."
        )
    clues, tested = gather_clues(images, cohort, frames_ND, folds_N), Tested(runs, draws)
    framed = [
        n for n in columns if find_offer([tested.finding(n)], clues).border.value >= BORDER_LIMIT
    ]
    notes = []
    if few := [name for n, name in enumerate(study.classes) if n not in columns]:
        notes.append(
            f"The objective leaves out {listing(few)}: no source has enough of both labels."
        )
    if framed:
        what = (
            "The objective leaves out"
            if framed != columns
            else "The search may reward a shortcut for"
        )
        notes.append(
            f"{what} {listing([study.classes[n] for n in framed])}: the frame alone predicts it."
        )
    yardstick = Yardstick.of(runs, images, [n for n in columns if n not in framed] or columns)
    if study.tune and study.tune.objective == "worst_subgroup" and not yardstick.subgroups:
        raise InputError(
            "tune.objective: no subgroup by sex, age, view or source is large enough to judge"
        )
    return yardstick, notes

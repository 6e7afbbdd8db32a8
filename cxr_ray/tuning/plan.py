"""All that is fixed before a search starts: its patients, its folds, its classes and its images."""

import math
from dataclasses import dataclass, replace
from itertools import compress, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.cluster.placement import TrainingDemand
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.splits import fold_numbers, holdout_mask
from cxr_ray.errors import InputError
from cxr_ray.evaluation.bootstrap import BootstrapSamples
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.shortcut_features import fit_shortcut_probes
from cxr_ray.evaluation.shortcuts import SOURCE, checks_over_limit, find_shortcuts
from cxr_ray.evaluation.within_site import MIN_GROUPS_IN_A_SITE, WithinSiteStrata
from cxr_ray.imaging.statistics import ImageStatistics
from cxr_ray.report.search import objective_notes
from cxr_ray.stages.catalog import settle_defaults
from cxr_ray.stages.follow_weights import follow_weights
from cxr_ray.stages.preparing.preparer import ImagePreparer
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.preparing.workers import ImageCache
from cxr_ray.stages.runner import Context
from cxr_ray.stages.training.runs import TrainingData, training_demand
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.hashing import hash_values
from cxr_ray.study.search_space import IMAGE_SECTIONS, SearchSpace, grid_values
from cxr_ray.study.settings import SplitSettings, Study, TuneSettings
from cxr_ray.study.study_file import with_settings
from cxr_ray.study.weights import read_weights

FOLDS = 3  # A probe is validated on each of them, and a fine-tuning on the first.
MAX_IMAGE_VARIANTS = 32
Settings = dict[str, Any]


class ImageVariant(NamedTuple):
    """The images under one combination of the `prepare` and `network` settings."""

    cache: ImageCache
    weights: bytes | None
    grids: ArrayCache | None  # for the probes

    @classmethod
    def prepare(cls, prepared: PreparedImages) -> "ImageVariant":
        cache, preparer = prepared.load_cache(), prepared.preparer
        preparer.fill_for_training(prepared.digests, [])
        return cls(cache, preparer.context.weights, preparer.training_pass.grids)


@dataclass(frozen=True)
class SearchPlan:
    """What all trials share. `cohort` has only the searched images, so none sees the holdout."""

    base: Study  # as the user gave it, so that each recipe still brings its own defaults
    tune: TuneSettings
    usable_count: int
    holdout_mask: np.ndarray  # over all the study's images
    cohort: Cohort
    digests: tuple[str, ...]
    folds_N: np.ndarray
    metric: WithinSiteStrata
    notes: list[str]  # on the classes that the metric leaves out
    variants: dict[str, ImageVariant]
    largest_demand: TrainingDemand

    @property
    def classes(self) -> list[str]:
        """The classes in the objective."""
        return [self.base.classes[column] for column in self.metric.overall]

    def study(self, settings: Settings) -> Study:
        study = with_settings(self.base, settings, "these settings")
        return settle_defaults(follow_weights(study), self.base.classes, self.usable_count)

    def variant(self, study: Study) -> ImageVariant:
        return self.variants[variant_key(study)]

    def training_data(self, study: Study, cohort: Cohort, digests: tuple[str, ...]) -> TrainingData:
        cache, weights, grids = self.variant(study)
        return TrainingData(study, weights, cache.pixels, digests, cohort, grids)

    def auroc(self, scores_by_fold: list[np.ndarray]) -> float:
        """A trial's AUROC, from its scores for the validation images of the first folds."""
        runs = _validation_runs(self.cohort, self.folds_N, scores_by_fold)
        samples = BootstrapSamples.observed_only(runs, self.cohort.groups_N)
        if self.tune.objective == "worst_subgroup":
            return float(np.nanmin(self.metric.auroc_by_subgroup(runs, samples)))
        return float(np.nanmean(self.metric.auroc_by_class(runs, samples)))


def variant_key(study: Study) -> str:
    return hash_values(
        study.prepare.model_dump(),
        study.network.model_dump(exclude={"arguments"}),
        _arguments_without_size(study),
    )


def _arguments_without_size(study: Study) -> dict[str, Any]:
    """DINOv2's `img_size` follows `train.size`, but another size needs no new prepared images."""
    return {name: x for name, x in (study.network.arguments or {}).items() if name != "img_size"}


def with_largest_size(study: Study, space: SearchSpace) -> Study:
    """Pixels are stored once, at the largest size that any trial needs."""
    variants = math.prod(
        len(grid_values(space[name])) for name in space if name.startswith(IMAGE_SECTIONS)
    )
    if variants > MAX_IMAGE_VARIANTS:
        raise InputError(
            f"tune.space: over {MAX_IMAGE_VARIANTS} ways to prepare and embed the images. List "
            "fewer values for those settings."
        )
    largest = max([study.train.size, *grid_values(space.get("train.size", []))])
    if study.prepare.size and study.prepare.size < largest:
        raise InputError(f"prepare.size is less than train.size {largest} in tune.space; raise it")
    return with_settings(study, {"prepare.size": study.prepare.size or largest}, "tune.space")


def make_plan(
    context: Context, prepared: PreparedImages, base: Study, space: SearchSpace, usable_count: int
) -> SearchPlan:
    study = context.study
    assert study.tune
    holdout_N = holdout_mask(prepared.cohort, study.split, study.tune.holdout)
    rows = np.flatnonzero(~holdout_N)
    cohort = replace(prepared.cohort.subset(rows), never_tested_N=np.zeros(len(rows), dtype=bool))
    images = prepared.used.iloc[rows].reset_index(drop=True)
    digests = tuple(images["digest"])
    folds_N = fold_numbers(cohort, SplitSettings(folds=FOLDS, seed=study.split.seed))
    statistics = ImageStatistics.from_rows(prepared.load_cache().statistics.get(digests)[:])
    metric, notes = _choose_metric(study, cohort, images, folds_N, statistics)
    if study.tune.objective == "worst_subgroup" and not metric.subgroups:
        raise InputError(
            "tune.objective: no subgroup by sex, age, view or source is large enough to judge"
        )

    base = base.model_copy(update={"task": study.task, "tune": None})
    variants = {variant_key(study): ImageVariant.prepare(prepared)}
    for settings in _combinations(space, IMAGE_SECTIONS):
        size = min(base.train.size, settings.get("prepare.size", base.train.size))
        variant = follow_weights(with_settings(base, settings | {"train.size": size}, "tune.space"))
        if variant_key(variant) not in variants:
            variant = settle_defaults(variant, base.classes, usable_count).model_copy(
                update={"tune": study.tune}
            )
            own_context = replace(
                context, study=variant, weights=read_weights(variant.network.weights)
            )
            own = PreparedImages(ImagePreparer(own_context), prepared.images, prepared.history)
            variants[variant_key(variant)] = ImageVariant.prepare(own)
    sizes = _combinations(space, ("train.recipe", "train.size", "train.batch_size"))
    demands = [training_demand(with_settings(base, settings, "tune.space")) for settings in sizes]
    demand = TrainingDemand(*map(max, zip(*demands, strict=True)))
    return SearchPlan(
        base,
        study.tune,
        usable_count,
        holdout_N,
        cohort,
        digests,
        folds_N,
        metric,
        notes,
        variants,
        demand,
    )


def _combinations(space: SearchSpace, prefixes: tuple[str, ...]) -> list[Settings]:
    """Every combination of the values of the settings whose names start with a prefix."""
    axes = {
        name: grid_values(values) for name, values in space.items() if name.startswith(prefixes)
    }
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _validation_runs(
    cohort: Cohort, folds_N: np.ndarray, scores_by_fold: list[np.ndarray]
) -> list[Predictions]:
    runs = []
    for fold, scores_NC in enumerate(scores_by_fold):
        rows = np.flatnonzero(folds_N == fold)
        runs.append(
            Predictions.without_decisions(RunId(fold=fold), rows, cohort.labels_NC, scores_NC)
        )
    return runs


def _choose_metric(
    study: Study,
    cohort: Cohort,
    images: pd.DataFrame,
    folds_N: np.ndarray,
    statistics: ImageStatistics,
) -> tuple[WithinSiteStrata, list[str]]:
    """The metric covers the classes that have an AUROC in every fold, and have no shortcut."""
    # Any scores would do here, since only the labels decide whether an AUROC is defined.
    runs = _validation_runs(cohort, folds_N, [cohort.labels_NC[folds_N == n] for n in range(FOLDS)])
    samples = BootstrapSamples.draw(runs, cohort.groups_N, count=1)
    candidates = WithinSiteStrata.from_labels(runs, images, range(len(study.classes)))
    judged = []
    if candidates.overall:
        aurocs_FC = np.array([candidates.auroc_by_class([run], samples)[:, 0] for run in runs])
        judged = list(compress(candidates.overall, ~np.isnan(aurocs_FC).any(axis=0)))
    if not judged:
        raise InputError(
            f"no class can be tuned: none has a source with {MIN_GROUPS_IN_A_SITE} searched "
            f"patients who have it and {MIN_GROUPS_IN_A_SITE} who do not. A model could score "
            "higher just by recognising the source."
        )
    features = fit_shortcut_probes(images, cohort, statistics, folds_N)
    samples = BootstrapSamples.draw(runs, cohort.groups_N)
    found = [find_shortcuts([ClassPredictions(runs, n, samples)], features) for n in judged]
    # The metric compares images within a site, so the site itself earns a model nothing.
    over_limit = checks_over_limit(found, multiclass=False)
    with_shortcut = list(compress(judged, (set(checks) - {SOURCE} for checks in over_limit)))
    clean = [n for n in judged if n not in with_shortcut]
    too_rare = [name for n, name in enumerate(study.classes) if n not in judged]
    notes = objective_notes(
        too_rare, [study.classes[n] for n in with_shortcut], only_shortcuts=not clean
    )
    return WithinSiteStrata.from_labels(runs, images, clean or judged), notes

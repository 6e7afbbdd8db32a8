"""`cxr-ray compare`: paired differences between finished studies that have the same test images."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.catalog.listing import used_images
from cxr_ray.errors import InputError
from cxr_ray.evaluation.differences import paired_differences
from cxr_ray.evaluation.predictions import Predictions, predictions_from_parquet
from cxr_ray.evaluation.units import join_into_cases
from cxr_ray.finished.study import FinishedStudy
from cxr_ray.report.cautions import seen_set_cautions
from cxr_ray.report.comparison import NOTHING_TO_COMPARE, describe_difference, difference_table
from cxr_ray.report.terminal import Terminal
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import PathLike, absolute
from cxr_ray.study.layout import PREDICTIONS
from cxr_ray.study.settings import Study


class ComparedStudy(NamedTuple):
    name: str
    study: Study
    images: pd.DataFrame  # by digest, so that the name of a source does not matter
    runs: list[Predictions]
    unproven_classes: set[str]
    has_given_scores: bool
    cautions: list[str]

    def test_images(self) -> pd.DataFrame:
        return self.images.iloc[pd.unique(np.concatenate([run.rows_N for run in self.runs]))]


def compare(
    runs: Sequence[PathLike], *, classes: Sequence[str] | None = None, quiet: bool = False
) -> pd.DataFrame:
    """Each run folder's AUROC minus the first one's, with paired intervals.

    By default it takes the classes in common, except those for which a run is not shown to use
    the lungs.
    """
    if len(runs) < 2:
        raise InputError("compare needs at least two run folders")
    terminal = Terminal(quiet)
    studies = _on_common_images([_read(os.fspath(run)) for run in runs], terminal)
    first = studies[0]
    common = [name for name in first.study.classes if all(name in s.study.classes for s in studies)]
    unproven = set() if classes else set().union(*(study.unproven_classes for study in studies))
    classes = list(classes or common)
    if not classes or not set(classes) <= set(common):
        raise InputError(
            f"the classes that these runs have in common are: {', '.join(common) or 'none'}"
        )
    images = first.test_images()
    models: dict[str, list[Predictions]] = {}
    for study in studies:
        _require_same_test_images(first, study)
        name = f"{study.name} ({len(models) + 1})" if study.name in models else study.name
        models[name] = _aligned_runs(study, images.index, classes)
        labels_differ_NC = _test_labels(models[name]) != _test_labels(models[first.name])
        labels_differ_C = labels_differ_NC.any(axis=0)
        if labels_differ_C.any():
            finding = classes[labels_differ_C.argmax()]
            raise InputError(
                f"{first.name} and {study.name} have different test labels for {finding}"
            )
    images = images.reset_index()
    unit = first.study.evaluation.unit
    # `multiclass=True` joins the scores without thresholds, which AUROC does not need.
    for name, own_runs in models.items():
        models[name] = list(join_into_cases(own_runs, images, unit, multiclass=True))
    table = paired_differences(models, images, classes, unproven, first.study.split.seed)
    if table.empty:
        terminal.print(NOTHING_TO_COMPARE)
        return table
    for name in list(models)[1:]:
        terminal.print_table(name, difference_table(table, name))
        terminal.print(*describe_difference(table, name))
    terminal.print(*(f"{study.name}: {text}" for study in studies for text in study.cautions))
    if unit != "image":
        terminal.print(f"Each {unit} is one case, as in {first.name}.")
    return table


def _read(name: str) -> ComparedStudy:
    finished = FinishedStudy(Folder(absolute(name)))
    images = used_images(finished.images())
    image_ids = pa.array(images["image_id"], pa.string())
    runs = predictions_from_parquet(
        finished.read("train", PREDICTIONS), image_ids, len(finished.study.classes)
    )
    if not runs:
        raise InputError(f"{name} has no test set, so there is nothing to compare")
    audit = finished.evaluation().audit
    unproven = audit.unproven_classes() if audit else set()
    cautions = seen_set_cautions(finished.study, images)
    images = images.set_index("digest")
    return ComparedStudy(
        name, finished.study, images, runs, unproven, finished.has_given_scores, cautions
    )


def _on_common_images(studies: list[ComparedStudy], terminal: Terminal) -> list[ComparedStudy]:
    """Make the folders of `cxr-ray score`, which have no folds and may lack images, comparable.

    All studies keep only the test images that every such folder has a score for. Those scores are
    then divided into the folds of the first study that trained its own models.
    """
    of_scores = [study for study in studies if study.has_given_scores]
    if not of_scores:
        return studies
    template = min(studies, key=lambda study: study.has_given_scores)
    common = tested = template.test_images().index
    for study in of_scores:
        common = common.intersection(study.test_images().index)
    if common.empty:
        raise InputError(f"{' and '.join(s.name for s in studies)} have no test image in common")
    if len(common) < len(tested):
        terminal.print(
            f"{len(tested) - len(common):,} of the {len(tested):,} test images of {template.name} "
            "lack a score in another folder, and are left out of all."
        )

    def restricted(study: ComparedStudy) -> ComparedStudy:
        if not study.has_given_scores:
            is_common_N = study.images.index.isin(common)
            return study._replace(runs=[run.take(is_common_N[run.rows_N]) for run in study.runs])
        (scores,) = study.runs
        scored = study.images.index[scores.rows_N]
        runs = []
        for run in template.runs:
            in_fold = template.images.index[run.rows_N].intersection(common)
            runs.append(scores.take(scored.isin(in_fold))._replace(run_id=run.run_id))
        same_split = study.study.model_copy(update={"split": template.study.split})
        return study._replace(study=same_split, runs=runs)

    return list(map(restricted, studies))


def _require_same_test_images(first: ComparedStudy, other: ComparedStudy) -> None:
    both = f"{first.name} and {other.name}"
    splits = (first.study.split, other.study.split)
    if differing := len(first.test_images().index.symmetric_difference(other.test_images().index)):
        advice = "Run both with the same sources and split."
        if splits[0].searched != splits[1].searched:
            advice += (
                " A search's best.yaml tests fewer patients, so run both studies from that file, "
                "with --set for what differs."
            )
        raise InputError(
            f"{both} have different test images: {differing:,} are in only one of them. {advice}"
        )
    if any(split.kind == "folds" for split in splits):
        for name in ("kind", "folds", "seed", "protocol"):
            if getattr(splits[0], name) != getattr(splits[1], name):
                raise InputError(
                    f"the folds of {both} have different test images, since split.{name} differs. "
                    "Run both with the same split."
                )


def _aligned_runs(study: ComparedStudy, digests: pd.Index, classes: list[str]) -> list[Predictions]:
    """The study's runs, with rows that point into `digests`, and with only these classes."""
    new_rows = digests.get_indexer(study.images.index)
    columns = [study.study.classes.index(name) for name in classes]
    return [
        run._replace(
            rows_N=new_rows[run.rows_N],
            labels_NC=run.labels_NC[:, columns],
            scores_NC=run.scores_NC[:, columns],
            predicted_NC=run.predicted_NC[:, columns],
            thresholds_NC=None,
        )
        for run in study.runs
    ]


def _test_labels(runs: list[Predictions]) -> np.ndarray:
    """Each test image's labels once, in the order of the rows."""
    _, first_occurrences = np.unique(
        np.concatenate([run.rows_N for run in runs]), return_index=True
    )
    return np.concatenate([run.labels_NC for run in runs])[first_occurrences]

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
from cxr_ray.finished.study import FinishedStudy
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
    studies = [_read(os.fspath(run)) for run in runs]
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
        labels_differ_C = (_test_labels(models[name]) != _test_labels(models[first.name])).any(
            axis=0
        )
        if labels_differ_C.any():
            finding = classes[labels_differ_C.argmax()]
            raise InputError(
                f"{first.name} and {study.name} have different test labels for {finding}"
            )
    table = paired_differences(
        models, images.reset_index(), classes, unproven, first.study.split.seed
    )

    terminal = Terminal(quiet)
    if table.empty:
        terminal.print(NOTHING_TO_COMPARE)
        return table
    for name in list(models)[1:]:
        terminal.print_table(name, difference_table(table, name))
        terminal.print(*describe_difference(table, name))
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
    return ComparedStudy(name, finished.study, images.set_index("digest"), runs, unproven)


def _require_same_test_images(first: ComparedStudy, other: ComparedStudy) -> None:
    both = f"{first.name} and {other.name}"
    splits = (first.study.split, other.study.split)
    if differing := len(first.test_images().index.symmetric_difference(other.test_images().index)):
        advice = "Run both with the same sources and split."
        if splits[0].searched != splits[1].searched:
            advice += (
                " A search's best.yaml tests fewer patients, "
                "so run it for both, with --set for what differs."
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
        Predictions(run_id, new_rows[rows_N], *(values_NC[:, columns] for values_NC in arrays))
        for run_id, rows_N, *arrays in study.runs
    ]


def _test_labels(runs: list[Predictions]) -> np.ndarray:
    """Each test image's labels once, in the order of the rows."""
    _, first_occurrences = np.unique(
        np.concatenate([run.rows_N for run in runs]), return_index=True
    )
    return np.concatenate([run.labels_NC for run in runs])[first_occurrences]

"""What a reader must know about the data and the split in order to trust the figures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import sort_findings
from cxr_ray.catalog.listing import seen_by_weights, used_images
from cxr_ray.catalog.records import NOT_SAMPLED
from cxr_ray.cohort.cohort import Cohort, Role
from cxr_ray.cohort.splits import Fold
from cxr_ray.imaging.scaling import WHOLE_IMAGE
from cxr_ray.report.methods import describe_threshold
from cxr_ray.study.settings import Study


def data_notes(study: Study, images: pd.DataFrame) -> list[str]:
    """`images` may not be prepared yet, and then lacks the columns `disputed` and `box`."""
    used = used_images(images)
    notes = []
    if anonymous := used["patient"].isna().sum():
        notes.append(
            f"{anonymous:,} of {len(used):,} images have no patient id. Each stands alone in the "
            "split, so one person may be in both training and test, which raises the figures."
        )
    if "disputed" in images and len(disputes := images["disputed"].dropna()):
        notes.append(
            f"The copies of {len(disputes):,} images disagree about "
            f"{', '.join(sort_findings(disputes.explode()))}. Those labels count as unknown; the "
            "column `disputed` of images.parquet has them."
        )
    uncropped = sum(tuple(box) == WHOLE_IMAGE for box in used.get("box", ()))
    if uncropped and study.prepare.crop == "lungs":
        notes.append(
            f"{uncropped:,} of {len(used):,} images are kept whole: their lungs fill the image, or "
            "were not found with confidence."
        )
    if seen := seen_by_weights(used).sum():
        notes.append(
            f"The starting weights come from a model that saw {seen:,} of these images, or their "
            "patients. Those are trained and validated on, but never tested."
        )
    if (images["excluded"] == NOT_SAMPLED).any():
        notes.append(
            "This is a subset drawn by class, so accuracy, precision and the probabilities do not "
            "hold at a natural prevalence."
        )
    if used["site"].nunique() > 1 and not study.audit.enabled:
        notes.append(
            "The figures pool several sources. Where a class comes mostly from one of them, a "
            "network can score well by recognising the source and not the disease."
        )
    if study.network.weights == "random":
        notes.append("The network starts from random weights, as the study asks.")
    return notes


def split_notes(study: Study, cohort: Cohort, folds: Sequence[Fold]) -> list[str]:
    notes = []
    if study.split.protocol == "paper":
        leaked_N = np.concatenate([patient_was_trained_on(cohort, fold) for fold in folds])
        notes.append(
            "This is the paper's protocol: select first, then split by image. Over all folds, "
            f"{leaked_N.sum():,} of {len(leaked_N):,} test images ({leaked_N.mean():.0%}) have a "
            "patient who was trained on. Use these figures only to compare with the paper's."
        )
    if study.split.searched:
        notes.append(
            "These settings were chosen by a search. The images that it saw are trained and "
            "validated on, but never tested."
        )
    if study.select.method != "all":
        kept = np.mean([fold.selection.selected_N.sum() for fold in folds])
        offered = np.mean([(fold.roles_N == Role.train).sum() for fold in folds])
        note = f"In an average fold, selection kept {kept:,.0f} of {offered:,.0f} training images"
        if study.select.method == "varpedis":
            discarded = np.mean([fold.selection.discarded_N.sum() for fold in folds])
            note += f"; the {describe_threshold(study.select)} removed {discarded:,.1f}"
        notes.append(f"{note}.")
    return notes


def patient_was_trained_on(cohort: Cohort, fold: Fold) -> np.ndarray:
    """For each of the fold's test images, whether its group has an image that was trained on."""
    test_groups = cohort.groups_N[fold.roles_N == Role.test]
    return np.isin(test_groups, cohort.groups_N[fold.selection.selected_N])


def overlap_notes(shared_ids: int, unreachable_images: int, has_unknown_model: bool) -> list[str]:
    """How a finished model may have seen some of its test patients after all."""
    notes = []
    if shared_ids:
        notes.append(
            f"{shared_ids:,} images have a patient id that training saw in another source, and "
            "count as other people, since one of the two sources is a published set. If they are "
            "the same people, give the source the name that it had in training."
        )
    if unreachable_images:
        notes.append(
            f"{unreachable_images:,} training images are neither in the store nor at their paths. "
            "Only exact copies of those were left out; a cropped or rescaled one may remain."
        )
    if has_unknown_model:
        notes.append(
            "An earlier model has no record of the images that it saw, so cxr-ray could not check "
            "that it saw none of these."
        )
    return notes

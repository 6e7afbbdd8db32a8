"""What a reader must know about the data and the split in order to trust the figures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import sort_findings
from cxr_ray.catalog.held_out import AT_ANOTHER_SITE, RETURNING
from cxr_ray.catalog.listing import seen_by_weights, used_images
from cxr_ray.catalog.records import NOT_SAMPLED
from cxr_ray.cohort.cohort import Cohort, Role
from cxr_ray.cohort.splits import Fold
from cxr_ray.evaluation.thresholds import cases_needed_for
from cxr_ray.imaging.scaling import WHOLE_IMAGE
from cxr_ray.report.cautions import population_cautions
from cxr_ray.report.methods import describe_threshold
from cxr_ray.report.tables import count_of, format_share, join_names
from cxr_ray.study.public_weights import known_sets
from cxr_ray.study.settings import Study


def data_notes(study: Study, images: pd.DataFrame) -> list[str]:
    """`images` may not be prepared yet, and then lacks the columns `disputed` and `box`."""
    used = used_images(images)
    notes = population_cautions(study)
    if anonymous := used["patient"].isna().sum():
        notes.append(
            f"{anonymous:,} of {len(used):,} images have no patient id. Each stands alone in the "
            "split, so one person may be in both training and test, which raises the figures."
        )
    if on_both_sides := describe_patients_on_both_sides(images):
        notes.append(on_both_sides)
    if "disputed" in images and len(disputes := images["disputed"].dropna()):
        notes.append(
            f"The copies of {len(disputes):,} images disagree about "
            f"{', '.join(sort_findings(disputes.explode()))}. Those labels count as unknown; the "
            "column `disputed` of images.parquet has them."
        )
    uncropped = sum(tuple(box) == WHOLE_IMAGE for box in used.get("box", ()))
    if uncropped and study.prepare.crop == "lungs":
        notes.append(
            f"The crop leaves {uncropped:,} of {len(used):,} images whole: the lungs fill the "
            "image, or were not found with confidence."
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
    if study.network.starts_at_random:
        notes.append("The network starts from random weights, as the study asks.")
    if known_sets(study.network) is None:
        notes.append(
            "cxr-ray does not know what the starting weights were trained on. If that included "
            "these patients, the figures are too high. Say what they saw in network.trained_on."
        )
    return notes


def describe_patients_on_both_sides(images: pd.DataFrame) -> str:
    """What a split by time or by site did with them. It is empty if there were none."""
    sentences = {
        RETURNING: "{patients} had images in both periods. Their earlier ones were left out",
        AT_ANOTHER_SITE: (
            "{patients} visited several sites. Each counts for one, and their images from the "
            "others were left out"
        ),
    }
    for reason, sentence in sentences.items():
        if len(left_out := images[images["excluded"] == reason]):
            patients = count_of(left_out["group"].nunique(), "patient")
            return f"{sentence.format(patients=patients)} ({count_of(len(left_out), 'image')})."
    return ""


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
    notes += threshold_notes(study, cohort, folds)
    if study.select.method != "all":
        kept = np.mean([fold.selection.selected_N.sum() for fold in folds])
        offered = np.mean([(fold.roles_N == Role.train).sum() for fold in folds])
        note = f"In an average fold, selection kept {kept:,.0f} of {offered:,.0f} training images"
        if study.select.method == "varpedis":
            discarded = np.mean([fold.selection.discarded_N.sum() for fold in folds])
            note += f"; the {describe_threshold(study.select)} removed {discarded:,.0f}"
        notes.append(f"{note}.")
    return notes


def threshold_notes(study: Study, cohort: Cohort, folds: Sequence[Fold]) -> list[str]:
    """The classes whose validation data are too few for the sensitivity or specificity asked."""
    notes = []
    for setting, label, which in (("sensitivity", 1, "with"), ("specificity", 0, "without")):
        short = []
        for name, labels_N in zip(study.classes, cohort.labels_NC.T, strict=True):
            if target := study.evaluation.value(setting, name):
                masks = ((fold.roles_N == Role.val) & (labels_N == label) for fold in folds)
                fewest = min(len(np.unique(cohort.groups_N[mask_N])) for mask_N in masks)
                if fewest < (needed := cases_needed_for(target)):
                    short.append(f"{name} ({fewest}, where {format_share(target)} needs {needed})")
        if short:
            notes.append(
                f"The {setting} may fall short of its target, since a validation set has too few "
                f"patients {which} {join_names(short)}. A larger split.val gives it more."
            )
    return notes


def score_notes(
    images_without_score: int,
    unmatched_rows: int,
    classes_without_column: Sequence[str],
    are_probabilities: bool,
) -> list[str]:
    """What a file of scores lacks."""
    notes = []
    if images_without_score:
        notes.append(
            f"{images_without_score:,} of the study's images have no score, and are left out. If "
            "the model failed on the hard ones, the figures are too high."
        )
    if unmatched_rows:
        notes.append(f"{unmatched_rows:,} rows of the scores name no image of the study.")
    if classes_without_column:
        notes.append(f"The scores have no column for {join_names(classes_without_column)}.")
    if not are_probabilities:
        notes.append(
            "The scores do not lie between 0 and 1, so they are not taken for probabilities, and "
            "have no calibration or decision curve."
        )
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

"""Finding the patients whom earlier models saw, so that they stay out of the test set."""

from itertools import product
from typing import NamedTuple

import pandas as pd

from cxr_ray.catalog.patients import ASK_WHETHER_SHARED, normalised_ids, share_ids
from cxr_ray.errors import InputError
from cxr_ray.finished.training_history import TrainingHistory
from cxr_ray.report.notes import overlap_notes
from cxr_ray.stages.preparing.grouping import group_duplicates, identify_exposures
from cxr_ray.stages.preparing.preparer import ImagePreparer
from cxr_ray.stages.preparing.workers import digest_of_content
from cxr_ray.storage.file_digests import file_digests
from cxr_ray.storage.folder import Folder
from cxr_ray.study.settings import Study

COPY = "a copy of an image that training saw"
SAME_GROUP = "its patient has an image that training saw"
SAME_PATIENT = "training saw this patient id in this source"
SEEN_REASONS = (COPY, SAME_GROUP, SAME_PATIENT)


class SeenImages(NamedTuple):
    images: pd.DataFrame  # with their copies grouped
    reasons: pd.Series  # why an image counts as seen, or null
    notes: list[str]  # which overlap may remain


def group_and_find_seen(
    preparer: ImagePreparer, images: pd.DataFrame, history: TrainingHistory
) -> SeenImages:
    study = preparer.context.study
    # Without any earlier study at hand, this is an empty table with the right columns.
    seen = pd.concat([seen for _, seen in history.studies] or [images[:0]], ignore_index=True)
    seen_files = _with_pixel_digests(preparer, seen.dropna(subset="digest"))
    # No source's name holds a colon, so training's groups cannot be mistaken for the study's own.
    both = pd.concat(
        [images, seen_files.assign(group=":" + seen_files["group"])], ignore_index=True
    )
    exposures = identify_exposures(preparer, both, queries=len(images))
    is_own = exposures.index < len(images)
    images = group_duplicates(images, exposures[is_own], study.split.is_given)

    is_copy = history.contains(images)
    is_copy |= images.index.isin(exposures.index[exposures.isin(set(exposures[~is_own]))])
    has_seen_id = pd.Series(False, index=images.index)
    for earlier_study, seen_there in history.studies:
        has_seen_id |= _has_seen_patient_id(study, images, earlier_study, seen_there)
    reasons = pd.Series(None, index=images.index, dtype=object)
    reasons[is_copy.groupby(images["group"]).transform("any")] = SAME_GROUP
    reasons[has_seen_id.groupby(images["group"]).transform("any")] = SAME_PATIENT
    reasons[is_copy] = COPY

    shared_ids = 0
    if study.patient_ids != "separate":
        remaining = images[images["excluded"].isna() & reasons.isna()]
        shared_ids = normalised_ids(remaining).isin(normalised_ids(seen).dropna()).sum()
    unreachable = (seen_files["pixel_digest"].isna() & seen_files["excluded"].isna()).sum()
    return SeenImages(
        images, reasons, overlap_notes(shared_ids, unreachable, bool(history.unknown_models))
    )


def _has_seen_patient_id(
    study: Study, images: pd.DataFrame, trained: Study, seen: pd.DataFrame
) -> pd.Series:
    has_seen_id = pd.Series(False, index=images.index)
    ids, seen_ids = normalised_ids(images), normalised_ids(seen).dropna()
    for name, old_name in product(study.sources, trained.sources):
        are_shared = name == old_name or share_ids(
            study.sources[name], trained.sources[old_name], study.patient_ids
        )
        matches = (images["source"] == name) & ids.isin(seen_ids[seen["source"] == old_name])
        if are_shared is None and matches.any():
            raise InputError(
                f"{matches.sum():,} images of the source {name} have a patient id that the models "
                f"saw in their source {old_name}, such as {images['patient'][matches].iloc[0]}. "
                f"{ASK_WHETHER_SHARED}"
            )
        if are_shared:
            has_seen_id |= matches
    return has_seen_id


def _with_pixel_digests(preparer: ImagePreparer, files: pd.DataFrame) -> pd.DataFrame:
    """Make sure that the store has the files' thumbnails, as far as the files are still there."""
    thumbnails = preparer.open_cache().thumbnails
    thumbnails.remove_damaged(set(files["digest"]), set())
    lacking = files[~files["digest"].isin(thumbnails.digests())]
    try:
        digests_now = file_digests(
            list(lacking["path"]), Folder(preparer.context.study.store) / "digests"
        )
    except OSError as error:  # Their bucket cannot be reached from here.
        digests_now = [error] * len(lacking)
    digests_then = map(digest_of_content, lacking["digest"])
    is_unchanged = [now == then for now, then in zip(digests_now, digests_then, strict=True)]
    preparer.fill(lacking.loc[is_unchanged].assign(excluded="only to compare with"))
    notes = thumbnails.notes()
    return files.assign(
        pixel_digest=[notes.get(d, {}).get("pixel_digest") for d in files["digest"]]
    )

"""Which images belong to one person, as far as their patient ids show.

Joining two people by mistake costs little, whereas splitting one person inflates the figures. So
ids are joined when in doubt.
"""

import pandas as pd

from cxr_ray.catalog.ids import normalise_id
from cxr_ray.catalog.readers import USER_KINDS
from cxr_ray.study.settings import Study
from cxr_ray.study.source_settings import SourceSettings

MAX_IMAGES_OF_AN_EXAM = 8  # A more common value is a placeholder, or the name of a procedure.
ASK_WHETHER_SHARED = (
    "Add one line to the study: `patient_ids: shared` if an id means the same person in both, or "
    "`patient_ids: separate` if each source numbers its own patients."
)


def normalised_ids(images: pd.DataFrame) -> pd.Series:
    """Null for an image without a patient id."""
    patients = images["patient"].astype(object)
    return patients.map({patient: normalise_id(patient) for patient in patients.dropna().unique()})


def share_ids(first: SourceSettings, second: SourceSettings, setting: str | None) -> bool | None:
    """Whether equal ids in two sources are one person, or None if only the user can know.

    `setting` is the study's `patient_ids`.
    """
    if first.path == second.path:
        return True
    if first.kind in USER_KINDS and second.kind in USER_KINDS:
        return None if setting is None else setting == "shared"
    return first.kind == second.kind  # A published data set has ids of its own.


def patient_keys(images: pd.DataFrame) -> pd.Series:
    """`source/patient`, or `source#image` for an image without a patient id."""
    by_patient = images["source"] + "/" + images["patient"].astype("str").fillna("").str.casefold()
    return by_patient.where(
        images["patient"].notna(), images["image_id"].str.replace("/", "#", n=1)
    )


def patient_groups(study: Study, images: pd.DataFrame) -> pd.Series:
    """A name for each image's person: the first of that person's `patient_keys`."""
    # An image that is listed twice has two ids, but it has one name and so one group.
    keys = patient_keys(images.assign(image_id=images["source"] + "/" + images["name"]))
    first_source_with_same_ids = {
        name: min(
            other_name
            for other_name, other in study.sources.items()
            if share_ids(source, other, study.patient_ids) is not False
        )
        for name, source in study.sources.items()
    }
    # Without a patient id, the images of one exam are still one person's.
    exams = images["exam"].where(images["patient"].isna())
    is_one_exam = exams.map(exams.value_counts()) <= MAX_IMAGES_OF_AN_EXAM
    ids = (
        normalised_ids(images)
        .astype("str")
        .fillna(images["source"] + "#" + exams.where(is_one_exam).astype("str"))
    )
    person = [images["source"].map(first_source_with_same_ids), ids]
    return keys.sort_values().groupby(person).transform("first").reindex(keys.index).fillna(keys)

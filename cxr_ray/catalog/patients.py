"""Which images belong to one person, as far as their patient ids show.

Joining two people by mistake costs little, whereas splitting one person inflates the figures. So
ids are joined when in doubt.
"""

import re
import unicodedata

import pandas as pd

from cxr_ray.catalog.readers import USER_KINDS
from cxr_ray.study.settings import SourceSettings, Study

ASK_WHETHER_SHARED = (
    "Add one line to the study: `patient_ids: shared` if an id means the same person in both, or "
    "`patient_ids: separate` if each source numbers its own patients."
)


def normalise_id(patient: str) -> str:
    """One spelling for `7`, `00000007` and `7.0`, and one for `P-007` and `p7`."""
    text = unicodedata.normalize("NFKC", patient).casefold().strip()
    if number := re.fullmatch(r"(\d+|\d{1,3}(?:[,.' ]\d{3})+)(?:[.,]0{1,2})?", text):
        text = re.sub(r"\D", "", number[1])
    words_and_numbers = re.findall(r"[^\W\d_]+|\d+", text)
    return " ".join(part.lstrip("0") or "0" for part in words_and_numbers) or text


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
    person = [images["source"].map(first_source_with_same_ids), normalised_ids(images)]
    return keys.sort_values().groupby(person).transform("first").reindex(keys.index).fillna(keys)

"""What a DICOM header says about an image."""

import io
import warnings
from collections.abc import Mapping

from cxr_ray.catalog.entry import Entry, optional, parse_age, parse_sex, parse_view
from cxr_ray.catalog.files import PICTURE_SUFFIXES
from cxr_ray.catalog.magic import is_dicom
from cxr_ray.study.places import S3Path, is_remote

TAGS = ("PatientID", "PatientAge", "PatientSex", "ViewPosition", "Modality")
DATES = ("PatientBirthDate", "StudyDate")
NOT_RADIOGRAPHS = frozenset({"CT", "MR", "US", "NM", "PT", "MG", "SR", "PR", "KO"})
HEADER_BYTES = 2**18  # fetched from S3; these tags come long before the pixels
ANONYMOUS = ("anon", "anonymous", "anonymized", "anonymised")


def read_header(path: str) -> dict[str, str] | None:
    """None for any other kind of file. Damage is left for the decoder to report."""
    try:
        # A failed request is no damaged file: it must not pass for an image without a patient.
        fetched = io.BytesIO(S3Path(path).read_bytes(HEADER_BYTES)) if is_remote(path) else None
    except FileNotFoundError:
        return {}
    try:
        with fetched or open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            if (start := file.read(132)) and not is_dicom(start):
                return None
            import pydicom

            file.seek(0)
            tags = [*TAGS, *DATES]
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=tags)
            return {tag: str(header.get(tag) or "").strip() for tag in tags}
    except Exception:
        return {}


def with_header(entry: Entry) -> Entry:
    """Fill in what the source leaves open from the file's own header, if it may have one."""
    if entry.path.lower().endswith(PICTURE_SUFFIXES):
        return entry
    return with_tags(entry, read_header(entry.path) or {})


def with_tags(entry: Entry, tags: Mapping[str, str]) -> Entry:
    patient, age, sex, view, modality = (tags.get(tag, "") for tag in TAGS)
    born, taken = (tags.get(tag, "") for tag in DATES)
    if not age and born.isdecimal() and taken.isdecimal():
        age = str((int(taken) - int(born)) // 10_000)  # of dates as YYYYMMDD
    other = f"{modality}, not a radiograph" if modality in NOT_RADIOGRAPHS else None
    return entry._replace(
        patient=entry.patient or (None if patient.lower() in ANONYMOUS else optional(patient)),
        age=parse_age(age) if entry.age is None else entry.age,
        sex=entry.sex or parse_sex(sex),
        view=entry.view or parse_view(view),
        excluded=entry.excluded or other,
    )

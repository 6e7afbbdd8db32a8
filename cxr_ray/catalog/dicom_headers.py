"""What a DICOM header says about an image."""

import io
import warnings
from collections.abc import Mapping

from cxr_ray.catalog.files import PLAIN_IMAGE_SUFFIXES
from cxr_ray.catalog.records import ImageRecord, none_if_blank, parse_age, parse_sex, parse_view
from cxr_ray.imaging.file_checks import is_dicom
from cxr_ray.storage.paths import S3Path, is_remote

TAGS = ("PatientID", "PatientAge", "PatientSex", "ViewPosition", "Modality")
EQUIPMENT_TAGS = ("InstitutionName", "Manufacturer", "ManufacturerModelName")
DATE_TAGS = ("PatientBirthDate", "StudyDate")
NOT_RADIOGRAPHS = frozenset({"CT", "MR", "US", "NM", "PT", "MG", "SR", "PR", "KO"})
HEADER_BYTES = 2**18  # So much is fetched from S3. These tags come long before the pixels.
ANONYMOUS = ("anon", "anonymous", "anonymized", "anonymised")


def read_dicom_tags(path: str) -> dict[str, str] | None:
    """None if the file is not DICOM. Damage is left for the decoder to report."""
    try:
        # A failed request is not a damaged file, and must not pass for an image without a patient.
        fetched = io.BytesIO(S3Path(path).read_bytes(HEADER_BYTES)) if is_remote(path) else None
    except FileNotFoundError:
        return {}
    try:
        with fetched or open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            if (start := file.read(132)) and not is_dicom(start):
                return None
            import pydicom

            file.seek(0)
            tags = [*TAGS, *DATE_TAGS, *EQUIPMENT_TAGS]
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=tags)
            return {tag: str(header.get(tag) or "").strip() for tag in tags}
    except Exception:
        return {}


def with_dicom_header(record: ImageRecord) -> ImageRecord:
    """Fill in what the source leaves open from the file's own header, if it may have one."""
    if record.path.lower().endswith(PLAIN_IMAGE_SUFFIXES):
        return record
    return with_tags(record, read_dicom_tags(record.path) or {})


def with_tags(record: ImageRecord, tags: Mapping[str, str]) -> ImageRecord:
    patient, age, sex, view, modality = (tags.get(tag, "") for tag in TAGS)
    birth_date, study_date = (tags.get(tag, "") for tag in DATE_TAGS)
    if not age and birth_date.isdecimal() and study_date.isdecimal():
        age = str((int(study_date) - int(birth_date)) // 10_000)  # The dates are YYYYMMDD.
    hospital, *scanner = (tags.get(tag, "") for tag in EQUIPMENT_TAGS)
    reason = f"{modality}, not a radiograph" if modality in NOT_RADIOGRAPHS else None
    return record._replace(
        patient=record.patient
        or (None if patient.lower() in ANONYMOUS else none_if_blank(patient)),
        age=parse_age(age) if record.age is None else record.age,
        sex=record.sex or parse_sex(sex),
        view=record.view or parse_view(view),
        hospital=record.hospital
        or (None if hospital.lower() in ANONYMOUS else none_if_blank(hospital)),
        scanner=record.scanner or none_if_blank(" ".join(scanner).strip()),
        excluded=record.excluded or reason,
    )

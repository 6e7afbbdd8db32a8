"""What a DICOM header says about an image."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from cxr_ray.catalog import views
from cxr_ray.catalog.blanks import none_if_blank
from cxr_ray.catalog.files import PLAIN_IMAGE_SUFFIXES
from cxr_ray.catalog.records import ImageRecord, parse_age, parse_sex
from cxr_ray.imaging.file_checks import is_dicom
from cxr_ray.storage.paths import S3Path, is_remote

# These describe one image in free text. A study's description covers all its views.
DESCRIPTION_TAGS = ("SeriesDescription", "AcquisitionDeviceProcessingDescription")
TAGS = (
    *("PatientID", "PatientAge", "PatientSex", "PatientBirthDate"),
    *("StudyDate", "AccessionNumber", "StudyInstanceUID"),
    *("InstitutionName", "Manufacturer", "ManufacturerModelName"),
    *("ViewPosition", "ViewCodeSequence", "PatientOrientation", *DESCRIPTION_TAGS),
    *("Modality", "BodyPartExamined", "AnatomicRegionSequence", "ImageType", "StudyDescription"),
    *("SOPClassUID", "PresentationIntentType", "ConversionType"),
)
LAST_GROUP = 0x0054  # None of those tags lies in a later group.
HEADER_BYTES = 2**18  # So much is fetched from S3. These tags come long before the pixels.
THREADS = 16  # They overlap the waiting for S3 or a network drive.
ANONYMOUS = ("anon", "anonymous", "anonymized", "anonymised")

SECONDARY_CAPTURE_CLASS = "1.2.840.10008.5.1.4.1.1.7"
RAW_RADIOGRAPH_CLASS = "1.2.840.10008.5.1.4.1.1.1.1.1"
NO_FILM = re.compile(
    r"screen ?(save|shot|cap)|dose (report|info|record|summary)|patient protocol", re.I
)
# These two reasons exclude an image only if its source also has images without them, since whole
# data sets are published as secondary captures.
RAW = "a raw image, not meant for viewing"
SECONDARY = "a secondary capture of unknown view"

Tags = Mapping[str, str]


def read_all_dicom_tags(paths: Iterable[str]) -> list[Tags | None]:
    """None for a file that is not DICOM. Damage is left for the decoder to report."""
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(_read_tags, paths))


def read_dicom_tags(path: str) -> Tags | None:
    return read_all_dicom_tags([path])[0]


def tags_in_content(data: bytes) -> Tags | None:
    with warnings.catch_warnings(action="ignore"):
        return _parse_tags(lambda: io.BytesIO(data))


def may_be_dicom(path: str) -> bool:
    return not path.lower().endswith(PLAIN_IMAGE_SUFFIXES)


def with_tags(record: ImageRecord, tags: Tags) -> ImageRecord:
    """Fill in the record's unknown fields from its header. Either one can exclude the image."""

    def tag(name: str) -> str:
        value = tags.get(name, "")
        return "" if value.lower() in ANONYMOUS else value

    age, date = tag("PatientAge"), tag("StudyDate")
    has_date = bool(re.fullmatch(r"\d{8}", date))
    if not age and has_date and tag("PatientBirthDate").isdecimal():
        age = str((int(date) - int(tag("PatientBirthDate"))) // 10_000)
    scanner = f"{tag('Manufacturer')} {tag('ManufacturerModelName')}".strip()
    return record._replace(
        patient=record.patient or none_if_blank(tag("PatientID")),
        age=parse_age(age) if record.age is None else record.age,
        sex=record.sex or parse_sex(tag("PatientSex")),
        view=views.combine_views(record.view, _view(tags)),
        exam=record.exam or none_if_blank(tag("AccessionNumber") or tag("StudyInstanceUID")),
        date=record.date or (f"{date[:4]}-{date[4:6]}-{date[6:]}" if has_date else None),
        hospital=record.hospital or none_if_blank(tag("InstitutionName")),
        scanner=record.scanner or none_if_blank(scanner),
        excluded=record.excluded or _why_no_chest_film(tags),
    )


def why_inferior(tags: Tags) -> str | None:
    """Why an image should give way to the others of its source, if those have no such fault."""
    sop_class = tags.get("SOPClassUID", "")
    if tags.get("PresentationIntentType") == "FOR PROCESSING" or sop_class == RAW_RADIOGRAPH_CLASS:
        return RAW
    modality = tags.get("Modality")
    is_secondary = sop_class.startswith(SECONDARY_CAPTURE_CLASS) or modality in ("OT", "SC")
    is_digitised_film = tags.get("ConversionType") == "DF"
    return SECONDARY if is_secondary and not is_digitised_film and not _view(tags) else None


def _view(tags: Tags) -> str | None:
    # The rows or columns of a lateral image run from front to back. The usual value for a frontal
    # one proves nothing, since some machines write it on every image.
    directions = {direction[:1] for direction in tags.get("PatientOrientation", "").split()}
    stated = views.combine_views(
        views.parse_view(tags.get("ViewPosition", "")),
        views.parse_described_view(tags.get("ViewCodeSequence", "")),
        "lateral" if directions & {"A", "P"} else None,
    )
    described = [views.parse_described_view(tags.get(name, "")) for name in DESCRIPTION_TAGS]
    if stated in (*views.FRONTAL, *views.NOT_FRONTAL):  # A decubitus or a rib view is AP or PA too.
        return "other" if "other" in described else stated
    return views.combine_views(stated, *described)


def _why_no_chest_film(tags: Tags) -> str | None:
    description = " ".join(tags.get(name, "") for name in DESCRIPTION_TAGS)
    if NO_FILM.search(f"{tags.get('ImageType', '')} {description}"):
        return "a screen capture or a dose report"
    body_part = tags.get("BodyPartExamined") or tags.get("AnatomicRegionSequence")
    body_part = body_part or f"{description} {tags.get('StudyDescription', '')}"
    return views.why_no_chest_radiograph(tags.get("Modality", ""), body_part)


def _read_tags(path: str) -> Tags | None:
    try:
        # A failed request is not a damaged file, and must not pass for an image without a patient.
        fetched = io.BytesIO(S3Path(path).read_bytes(HEADER_BYTES)) if is_remote(path) else None
    except FileNotFoundError:
        return {}
    return _parse_tags(lambda: fetched or open(path, "rb"))


def _parse_tags(open_file: Callable[[], BinaryIO]) -> Tags | None:
    try:
        with open_file() as file:
            if (start := file.read(132)) and not is_dicom(start):
                return None
            from pydicom.filereader import read_partial

            file.seek(0)
            header = read_partial(file, lambda tag, *_: tag.group > LAST_GROUP, force=True)
            return {name: _as_text(header.get(name)) for name in TAGS}
    except Exception:
        return {}


def _as_text(value: Any) -> str:
    """Several values are joined by spaces. A code sequence gives its meanings."""
    if value is None or isinstance(value, str):
        return str(value or "").strip()
    return " ".join(x if isinstance(x, str) else x.get("CodeMeaning") or "" for x in value).strip()

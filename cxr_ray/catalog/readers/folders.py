"""Images in a folder for each class, or with one `label` for all, also below train/ and test/."""

from cxr_ray.catalog.dicom_headers import read_dicom_tags, with_dicom_header, with_tags
from cxr_ray.catalog.files import DICOM_SUFFIXES, IMAGE_SUFFIXES, walk_files
from cxr_ray.catalog.findings import Labels, labels_from_list, require_few_findings
from cxr_ray.catalog.records import ROLE_NAMES, ImageRecord, parse_findings
from cxr_ray.catalog.unused_ids import find_patient
from cxr_ray.errors import InputError, parse_at
from cxr_ray.storage.paths import as_path
from cxr_ray.study.settings import SourceSettings

NOT_IMAGES = (".txt", ".csv", ".json", ".md", ".xlsx", ".xml", ".yaml", ".yml", ".pdf", ".zip")
MASK_FOLDERS = ("mask", "masks")


def read(source: SourceSettings) -> list[ImageRecord]:
    return [with_dicom_header(record) for record in list_class_folders(source)]


def read_dicom(source: SourceSettings) -> list[ImageRecord]:
    """Like `read`, but only for the files that are DICOM by their content or their name."""
    records = []
    for record in list_class_folders(source):
        tags = read_dicom_tags(record.path)
        if tags is not None or record.path.lower().endswith(DICOM_SUFFIXES):
            records.append(with_tags(record, tags or {}))
    return records


def list_class_folders(source: SourceSettings) -> list[ImageRecord]:
    root = as_path(source.path)
    records = []
    for folder, file in walk_files(root):
        path = as_path(folder) / file
        name = path.relative_to(root).as_posix()
        folders = name.split("/")[:-1]
        role = ROLE_NAMES.get(folders[0].lower()) if folders else None
        folders = folders[1:] if role else folders
        label = source.label or (folders[0] if folders else "")
        # DICOM files often have no extension, so in a class's folder any unknown file counts.
        if file.lower().endswith(IMAGE_SUFFIXES) or (
            label and not file.lower().endswith(NOT_IMAGES)
        ):
            patient = find_patient(name, source.patient_pattern)
            record = ImageRecord(name, str(path), str(path), Labels(), patient, given_role=role)
            if any(part.lower() in MASK_FOLDERS for part in folders):
                records.append(record._replace(excluded="a mask, not a radiograph"))
            else:
                records.append(
                    record._replace(labels=Labels(parse_at(folder, parse_findings, label)))
                )
    reported = frozenset().union(*(record.labels.positive for record in records))
    if not reported:
        raise InputError(
            f"{root}: found no folder per class with images in it; for images of one class, give "
            "the source a `label`"
        )
    require_few_findings(reported, root)
    return [r._replace(labels=labels_from_list(r.labels.positive, reported)) for r in records]

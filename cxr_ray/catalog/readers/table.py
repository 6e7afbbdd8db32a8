"""A user's own table, with a row for each image."""

import os
import re

from cxr_ray.catalog import findings
from cxr_ray.catalog.attributes import PREFIX
from cxr_ray.catalog.dicom_headers import with_dicom_header
from cxr_ray.catalog.finding_columns import choose_finding_columns, labels_from_columns
from cxr_ray.catalog.records import ROLE_NAMES, ImageRecord, none_if_blank, parse_findings
from cxr_ray.catalog.table_files import Headings, TextTable, read_table
from cxr_ray.catalog.unused_ids import find_patient, lacks_ids, refuse_ids_in_columns
from cxr_ray.errors import InputError, parse_at
from cxr_ray.storage.paths import absolute, as_path, is_remote
from cxr_ray.study.settings import SourceSettings

# These are used only if the table has none of the plainer headings for the patient.
OTHER_PATIENT_HEADINGS = (
    "mrn|medical record number|pid|patient no|patient nr|patient num|patient number|patient code|"
    "pat id|pat no|pt id|pt no|subject no|participant|participant id|person|person id|nhs number|"
    "hospital number"
)
HEADINGS: Headings = {
    "path": ["path", "file", "filename", "filepath", "image", "image path"],
    "labels": ["labels", "label", "finding", "findings", "finding labels"],
    "patient": ["patient", "patient id", "patients", "subject", "subject id"],
    "view": ["view", "view position", "projection"],
    "age": ["age", "patient age"],
    "sex": ["sex", "gender", "patient sex", "patient gender"],
    "severity": ["severity"],
    "split": ["split"],
    "site": ["site", "hospital", "institution", "institution name", "centre", "center"],
    "scanner": ["scanner", "machine"],
}


def read(source: SourceSettings) -> list[ImageRecord]:
    chosen: Headings = {name: [heading] for name, heading in source.columns.items()}
    kept = {PREFIX + heading: [heading] for heading in source.attributes}
    headings = {**HEADINGS, **chosen, **kept}
    table = read_table(as_path(source.path), {"path": headings["path"], **chosen, **kept})
    if "patient" not in table.find_columns(headings):
        headings["patient"] = OTHER_PATIENT_HEADINGS.split("|")
    columns = table.find_columns(headings)
    scanner_is_kept = columns.get("scanner") in [columns[name] for name in kept]
    folder = str(as_path(source.path).parent)
    records: list[ImageRecord] = []
    first_record: dict[str, ImageRecord] = {}
    all_labels = _read_labels(table, columns, source)
    for (location, row), labels in zip(table.records(headings), all_labels, strict=True):
        if not row["path"]:
            raise InputError(f"{location}: the path is blank; fill it in or delete the row")
        name = _image_name(row["path"], folder)
        role = ROLE_NAMES.get(row["split"].lower(), none_if_blank(row["split"]))
        record = ImageRecord(name, location, _join(folder, name), labels).with_row(row)
        record = record._replace(severity=none_if_blank(row["severity"]), given_role=role)
        record = record._replace(
            hospital=none_if_blank(row["site"]),
            scanner=None if scanner_is_kept else none_if_blank(row["scanner"]),
            attributes={name: none_if_blank(row[name]) for name in kept},
        )
        if not record.patient:
            record = record._replace(patient=find_patient(name, source.patient_pattern))
        first = first_record.setdefault(name, record)
        if first.labels != labels:
            raise InputError(
                f"{location}: {name} is also in {first.location.rpartition(', ')[2]}, with other "
                "labels; give an image one row, with its labels as a|b"
            )
        records.append(with_dicom_header(record))
    if lacks_ids(source, records):
        refuse_ids_in_columns(table, columns.values())
    return records


def _read_labels(
    table: TextTable, columns: dict[str, int], source: SourceSettings
) -> list[findings.Labels]:
    """They are in one column as `a|b`, or else in a column for each finding."""
    location = table.header_location
    if source.finding_columns or "labels" not in columns:
        if by_finding := choose_finding_columns(table, columns.values(), source.finding_columns):
            return labels_from_columns(table, by_finding)
        raise InputError(
            f"{location}: the table needs a column `labels`, or a column of 1 and 0 per finding; "
            f"its header is {','.join(table.header)[:200]!r}"
        )
    index = columns["labels"]
    for heading in table.header:
        if findings.canonical_name(heading) in findings.VOCABULARY:
            both = f"both {table.header[index]!r} and {heading!r}"
            raise InputError(f"{location}: {both} give labels; keep one way")
    positives = [parse_at(row.location, parse_findings, row.cells[index]) for row in table.rows]
    reported = frozenset().union(*positives)
    findings.require_few_findings(reported, location)
    return [findings.labels_from_list(positive, reported) for positive in positives]


def _join(folder: str, name: str) -> str:
    path = name if is_remote(name) else os.path.join(folder, name)
    return absolute(path) if is_remote(path) else path  # S3 does not resolve `..` itself.


def _image_name(written: str, folder: str) -> str:
    r"""A Windows path such as `D:\export\1.dcm` is looked up as `export/1.dcm`, then as `1.dcm`."""
    if is_remote(written):
        return absolute(written)
    name = os.path.normpath(os.path.expanduser(written.replace("\\", "/")))
    if re.match(r"[A-Za-z]:|\\\\", written) and not os.path.isfile(name):
        parts = name.strip("/").split("/")
        for start in range(1, len(parts)):
            if as_path(_join(folder, shorter := "/".join(parts[start:]))).is_file():
                return shorter
    return name

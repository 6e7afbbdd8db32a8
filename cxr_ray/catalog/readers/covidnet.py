"""The Figure 1 and ActualMed sets of the COVID-Net project, which share a layout."""

import re

from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, NORMAL, PNEUMONIA, labels_from_list
from cxr_ray.catalog.records import ImageRecord, parse_findings
from cxr_ray.catalog.table_files import exact_headings, read_records
from cxr_ray.errors import parse_at
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

REQUIRED = {"patient": ["patientid"], "labels": ["finding"]}
OPTIONAL = exact_headings("imagename", "view", "modality", "age", "sex")


def read(source: SourceSettings) -> list[ImageRecord]:
    table = find_table(as_path(source.path), "metadata.csv")
    files = FileIndex(table.parent, "images")
    records = []
    for location, row in read_records(table, REQUIRED, OPTIONAL):
        name = row["imagename"] or row["patient"]
        if not row["imagename"]:  # In Figure 1, COVID-00003a and COVID-00003b are one patient.
            row["patient"] = re.sub(r"(?<=\d)[a-z]$", "", name)
        positive = parse_at(location, parse_findings, row["labels"])
        reported = frozenset({COVID, PNEUMONIA} if NORMAL in positive else {COVID})
        labels = labels_from_list(positive, reported)
        path = files.find(row["imagename"] or f"{name}.jpg", location)
        records.append(ImageRecord(name, location, path, labels).with_row(row))
    return records

"""The RSNA Pneumonia Detection Challenge: NIH's images again, labelled by radiologists."""

from cxr_ray.catalog.dicom_headers import with_dicom_header
from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, NORMAL, PNEUMONIA, complete_labels
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.catalog.table_files import exact_headings, read_records
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import as_path
from cxr_ray.study.settings import SourceSettings

REPORTED = frozenset({PNEUMONIA, COVID})
CLASSES = {
    "Lung Opacity": complete_labels(frozenset({PNEUMONIA}), REPORTED),
    "Normal": complete_labels(frozenset({NORMAL}), REPORTED),
    "No Lung Opacity / Not Normal": complete_labels(frozenset(), REPORTED | {NORMAL}),
}


def read(source: SourceSettings) -> list[ImageRecord]:
    table = find_table(as_path(source.path), "stage_2_detailed_class_info.csv")
    files = FileIndex(table.parent, "stage_2_train_images")
    records: dict[str, ImageRecord] = {}
    for location, row in read_records(table, exact_headings("patientId", "class")):
        name = row["patientId"]
        if row["class"] not in CLASSES:
            raise InputError(f"{location}: the class {row['class']!r} is none of {list(CLASSES)}")
        if name not in records:  # An image has a row for each of its boxes.
            record = ImageRecord(
                name, location, files.find(f"{name}.dcm", location), CLASSES[row["class"]]
            )
            # Its "patient id" is only the file's name, and would claim a split by patient.
            records[name] = with_dicom_header(record)._replace(patient=None)
    return list(records.values())

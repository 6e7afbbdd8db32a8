"""The RSNA Pneumonia Detection Challenge: NIH's images again, labelled by radiologists."""

from cxr_ray.catalog.entry import Entry
from cxr_ray.catalog.files import FileIndex, find_table
from cxr_ray.catalog.findings import COVID, NORMAL, PNEUMONIA, findings
from cxr_ray.catalog.headers import with_header
from cxr_ray.catalog.sheets import named, read_sheet
from cxr_ray.errors import InputError
from cxr_ray.study.places import place
from cxr_ray.study.settings import Source

RULES_OUT = frozenset({PNEUMONIA, COVID})
CLASSES = {
    "Lung Opacity": findings(frozenset({PNEUMONIA}), RULES_OUT),
    "Normal": findings(frozenset({NORMAL}), RULES_OUT),
    "No Lung Opacity / Not Normal": findings(frozenset(), RULES_OUT | {NORMAL}),
}


def read(source: Source) -> list[Entry]:
    table = find_table(place(source.path), "stage_2_detailed_class_info.csv")
    files = FileIndex(table.parent, "stage_2_train_images")
    entries: dict[str, Entry] = {}
    for origin, row in read_sheet(table, named("patientId", "class"), {}):
        name = row["patientId"]
        if row["class"] not in CLASSES:
            raise InputError(f"{origin}: the class {row['class']!r} is none of {list(CLASSES)}")
        if name not in entries:  # an image has a row for each of its boxes
            entry = Entry(name, origin, files.find(f"{name}.dcm", origin), CLASSES[row["class"]])
            # Its "patient id" is only the file's name, and would claim a split by patient.
            entries[name] = with_header(entry)._replace(patient=None)
    return list(entries.values())

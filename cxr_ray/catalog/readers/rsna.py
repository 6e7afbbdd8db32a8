"""The RSNA Pneumonia Detection Challenge: NIH's images again, labelled by radiologists."""

from cxr_ray.catalog.files import find_table
from cxr_ray.catalog.findings import COVID, NORMAL, PNEUMONIA, Labels, complete_labels
from cxr_ray.catalog.readers.layout import Layout
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.catalog.table_files import read_table
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

REPORTED = frozenset({PNEUMONIA, COVID})
CLASSES = {
    "Lung Opacity": complete_labels(frozenset({PNEUMONIA}), REPORTED),
    "Normal": complete_labels(frozenset({NORMAL}), REPORTED),
    "No Lung Opacity / Not Normal": complete_labels(frozenset(), REPORTED | {NORMAL}),
    # The table of boxes does not tell the last two apart.
    "1": complete_labels(frozenset({PNEUMONIA}), REPORTED),
    "0": complete_labels(frozenset(), REPORTED),
}
TABLES = ("stage_2_detailed_class_info.csv", "stage_2_train_labels.csv")


def parse_class(text: str) -> Labels:
    if text not in CLASSES:
        raise ValueError(f"the class {text!r} is none of {list(CLASSES)}")
    return CLASSES[text]


def read(source: SourceSettings) -> SourceListing:
    path = find_table(as_path(source.path), *TABLES)
    table = read_table(path, {"path": ["patientId"], "labels": ["class", "Target"]})
    heading = "class" if table.columns_named(["class"]) else "Target"
    layout = Layout(
        required=[], columns={"path": "patientId", "labels": heading}, parse_labels=parse_class
    )
    folder = path.parent / "stage_2_train_images"
    return SourceListing(
        layout.list_images(table, source, root=folder if folder.is_dir() else None)
    )

"""VinDr-CXR (Nguyen et al., Scientific Data, 2022), from PhysioNet or from Kaggle.

Three radiologists read each training image, and their majority decides. It names no patients.
"""

from cxr_ray.catalog.files import find_table, find_tables
from cxr_ray.catalog.findings import Labels, canonical_name, labels_from_list
from cxr_ray.catalog.readers.layout import Layout, by_own_names, join_parts
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

# Kaggle's version has only the findings that have boxes.
WITH_BOXES = by_own_names(
    *("Aortic enlargement", "Atelectasis", "Calcification", "Cardiomegaly", "Consolidation", "ILD"),
    *("Infiltration", "Lung Opacity", "Other lesion", "Pleural effusion", "Pleural thickening"),
    *("Pneumothorax", "No finding"),
) | {"Nodule/Mass": "Lung Lesion", "Pulmonary fibrosis": "Fibrosis"}
ALL_FINDINGS = WITH_BOXES | {"Other diseases": "Other disease"}
ALL_FINDINGS |= by_own_names(
    *("Clavicle fracture", "Edema", "Emphysema", "Enlarged PA", "Lung cavity", "Lung cyst"),
    *("Mediastinal shift", "Rib fracture", "COPD", "Lung tumor", "Pneumonia", "Tuberculosis"),
    "Other disease",
)


def parse_box_label(text: str) -> Labels:
    name = ALL_FINDINGS.get(text) or canonical_name(text)
    return labels_from_list(frozenset({name} - {""}), frozenset(WITH_BOXES.values()))


COLUMNS = {"path": "image_id", "reader": "rad_id"}
BY_IMAGE = Layout(required=["image_id"], columns=COLUMNS, finding_columns=ALL_FINDINGS)
BY_BOX = Layout(
    required=["image_id", "class_name"],
    columns=COLUMNS | {"labels": "class_name", "box": "x_min"},
    parse_labels=parse_box_label,
)
TABLES = {
    role: [
        f"{folder}{name}"
        for name in (f"image_labels_{role}.csv", f"annotations_{role}.csv")
        for folder in ("annotations/", "")
    ]
    for role in ("train", "test")
}


def read(source: SourceSettings) -> SourceListing:
    path = as_path(source.path)
    tables = find_tables(path, TABLES) or {None: find_table(path, "train.csv", *TABLES["train"])}
    parts = []
    for role, file in tables.items():
        table = BY_IMAGE.read(file).with_column("view", "PA")
        layout = BY_BOX if table.columns_named(["class_name"]) else BY_IMAGE
        root = file.parent.parent if file.parent.name == "annotations" else file.parent
        parts.append(layout.list_images(table, source, role, root))
    return join_parts(parts)

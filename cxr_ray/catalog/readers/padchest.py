"""PadChest (Bustos et al., Medical Image Analysis, 2020)."""

import pandas as pd

from cxr_ray.catalog.files import find_table
from cxr_ray.catalog.findings import COVID, NORMAL, Labels, canonical_name, complete_labels
from cxr_ray.catalog.readers.layout import Layout
from cxr_ray.catalog.records import split_list
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

TABLE = "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv"
# A report gets only the most specific of PadChest's labels, so one finding gathers several.
PARTS_OF_FINDINGS = {
    "Atelectasis": "atelectasis|laminar atelectasis|lobar atelectasis|segmental atelectasis|"
    "round atelectasis|total atelectasis|atelectasis basal",
    "Effusion": "pleural effusion|loculated pleural effusion|loculated fissural effusion|"
    "hydropneumothorax|empyema",
    "Infiltration": "infiltrates|alveolar pattern|interstitial pattern|ground glass pattern|"
    "reticular interstitial pattern|reticulonodular interstitial pattern|miliary opacities",
    "Mass": "mass|pulmonary mass|mediastinal mass|pleural mass",
    "Nodule": "nodule|multiple nodules",
    "Lung Lesion": "nodule|multiple nodules|pulmonary mass",
    "Pneumonia": "pneumonia|atypical pneumonia",
    "Pneumothorax": "pneumothorax|hydropneumothorax",
    "Edema": "pulmonary edema",
    "Fibrosis": "pulmonary fibrosis",
    "Pleural_Thickening": "pleural thickening|apical pleural thickening|"
    "calcified pleural thickening",
    "Hernia": "hiatal hernia",
    "Fracture": "fracture|rib fracture|callus rib fracture|clavicle fracture|humeral fracture|"
    "vertebral fracture",
}
# These keep their names. The 150 other labels only say that an image is not normal.
OTHER_FINDINGS = ("cardiomegaly", "consolidation", "emphysema", "tuberculosis", "normal")
REPORTED = frozenset({*PARTS_OF_FINDINGS, *map(canonical_name, OTHER_FINDINGS), COVID})
FINDINGS_OF_LABEL = {label: [canonical_name(label)] for label in OTHER_FINDINGS}
for finding, parts in PARTS_OF_FINDINGS.items():
    for part in parts.split("|"):
        FINDINGS_OF_LABEL.setdefault(part, []).append(finding)


def parse_labels(text: str) -> Labels:
    """A report that says `unchanged` omits what an earlier one named, so it rules nothing out."""
    labels = set(split_list(text) or ()) - {"", "suboptimal study"}
    if "exclude" in labels or labels <= {"unchanged"}:
        return Labels()
    positive = {name for label in labels for name in FINDINGS_OF_LABEL.get(label, ())}
    if labels - {"normal"}:
        positive.discard(NORMAL)
    reported = frozenset({COVID, NORMAL}) if "unchanged" in labels else REPORTED
    return complete_labels(frozenset(positive), reported)


LAYOUT = Layout(
    required=["ImageID", "PatientID", "Projection", "Labels"],
    columns={
        "path": "ImageID",
        "labels": "Labels",
        "patient": "PatientID",
        "exam": "StudyID",
        "date": "StudyDate_DICOM",
        "view": "Projection",  # The authors checked it, and ViewPosition_DICOM is often wrong.
        "age": "age",
        "sex": "PatientSex_DICOM",
        "scanner": "Manufacturer_DICOM",
    },
    parse_labels=parse_labels,
)


def read(source: SourceSettings) -> SourceListing:
    table = LAYOUT.read(find_table(as_path(source.path), TABLE))
    if len(table.columns_named(["StudyDate_DICOM", "PatientBirth"])) == 2:
        year = pd.to_numeric(table.column("StudyDate_DICOM").str[:4], errors="coerce")
        age = year - pd.to_numeric(table.column("PatientBirth"), errors="coerce")
        table = table.with_column("age", age.astype("str"))
    images = LAYOUT.list_images(table, source)
    images.loc[images["view"] == "EXCLUDE", "excluded"] = "its publisher excludes it"
    return SourceListing(images)

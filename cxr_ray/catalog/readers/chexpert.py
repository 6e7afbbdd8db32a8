"""CheXpert (Irvin et al., AAAI 2019). MIMIC-CXR and BRAX were labelled by the same program."""

from cxr_ray.catalog.files import find_table, find_tables
from cxr_ray.catalog.findings import CHEXPERT_FINDINGS, COVID
from cxr_ray.catalog.readers.layout import Layout, by_own_names, join_parts
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

FINDING_COLUMNS = by_own_names(
    *("No Finding", "Cardiomegaly", "Edema", "Consolidation", "Pneumonia", "Atelectasis"),
    *("Pneumothorax", "Pleural Effusion", *CHEXPERT_FINDINGS),
)
LAYOUT = Layout(
    required=["Path", "Cardiomegaly"],
    columns={"path": "Path", "patient": "patient", "exam": "exam", "age": "Age", "sex": "Sex"},
    finding_columns=FINDING_COLUMNS,
    blank="negative",  # The report does not mention the finding.
    rules_out=frozenset({COVID}),  # Its images are from 2002 to 2017.
)
TABLES = {
    "train": ["train.csv"],
    "val": ["valid.csv", "val_labels.csv"],
    "test": ["test_labels.csv", "test.csv"],
}


def read(source: SourceSettings) -> SourceListing:
    root = as_path(source.path)
    tables = find_tables(root, TABLES) or {None: find_table(root, "train.csv")}
    # The test set is a separate download. Without it, papers test on the validation set.
    if "val" in tables and "test" not in tables:
        tables["test"] = tables.pop("val")
    parts = []
    for role, path in tables.items():
        table = LAYOUT.read(path)
        # Only the path, as in train/patient00001/study1/view1_frontal.jpg, names these.
        paths = table.column("Path").astype("str").str.replace("\\", "/")
        table = table.with_column("patient", paths.str.extract(r"(patient\d+)")[0])
        table = table.with_column("exam", paths.str.extract(r"(patient\d+/study\d+)")[0])
        table = table.with_column("view", paths.str.extract(r"_(frontal|lateral)")[0])
        parts.append(LAYOUT.list_images(table, source, role))
    return join_parts(parts)

"""NIH ChestX-ray14 (Wang et al., CVPR 2017), with its own labels or with those of radiologists.

Google published the latter: Majkowska et al., Radiology, 2020, and Nabulsi et al., 2021.
"""

from dataclasses import replace

import pandas as pd

from cxr_ray.catalog.files import find_table
from cxr_ray.catalog.findings import COVID, NIH_FINDINGS, NORMAL, Labels, labels_from_list
from cxr_ray.catalog.readers.layout import Layout, by_own_names
from cxr_ray.catalog.records import parse_findings
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.catalog.table_files import read_table, read_text
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.source_settings import SourceSettings

REPORTED = frozenset({*NIH_FINDINGS, COVID})  # Every image is from before 2020.
NAME_HEADINGS = ["Image Index", "Image ID"]
EXPERT_COLUMNS = by_own_names(*NIH_FINDINGS, "Fracture", NORMAL)
EXPERT_COLUMNS |= {"Airspace opacity": "Lung Opacity", "Nodule or mass": "Lung Lesion"}


def parse_labels(text: str) -> Labels:
    return labels_from_list(parse_findings(text), REPORTED)


def read(source: SourceSettings) -> SourceListing:
    path = find_table(as_path(source.path), "Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv")
    label_headings = ["Finding Labels", *EXPERT_COLUMNS]
    table = read_table(
        path, {"path": NAME_HEADINGS, "labels": label_headings, "patient": ["Patient ID"]}
    )
    columns = {"patient": "Patient ID", "age": "Patient Age", "split": "Set Id"}
    columns["path"] = table.header[table.columns_named(NAME_HEADINGS)[0]]
    columns["sex"] = "Patient Sex" if table.columns_named(["Patient Sex"]) else "Patient Gender"
    layout = Layout(required=[], columns=columns, rules_out=frozenset({COVID}))

    # The radiologists' tables also have the labels mined from the reports, which stay unused.
    if table.columns_named(EXPERT_COLUMNS):
        if table.columns_named(["Abnormal"]):
            opposites = {"YES": "NO", "NO": "YES"}
            table = table.with_column(NORMAL, table.column("Abnormal").str.upper().map(opposites))
        layout = replace(layout, finding_columns=EXPERT_COLUMNS)
    else:
        layout = replace(
            layout, columns=columns | {"labels": "Finding Labels"}, parse_labels=parse_labels
        )
    images = layout.list_images(table, source)
    if images["given_role"].isna().all():
        roles = _official_split(path.parent)
        images["given_role"] = pd.Series(list(map(roles.get, images["name"])), dtype=object)
    return SourceListing(images)


def _official_split(root: AnyPath) -> dict[str, str]:
    lists = {"train": root / "train_val_list.txt", "test": root / "test_list.txt"}
    return {
        name: role
        for role, path in lists.items()
        if path.is_file()
        for name in read_text(path).split()
    }

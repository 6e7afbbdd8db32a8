"""MIMIC-CXR-JPG (Johnson et al., arXiv:1901.07042). Its labels are for a whole exam."""

import pandas as pd

from cxr_ray.catalog.columns import map_distinct
from cxr_ray.catalog.files import find_table
from cxr_ray.catalog.findings import COVID, Labels, Reading
from cxr_ray.catalog.label_table import join_labels
from cxr_ray.catalog.readers import chexpert
from cxr_ray.catalog.readers.layout import Layout
from cxr_ray.catalog.readers.table import image_folder, list_rows
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.catalog.table_files import exact_headings, read_table
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.source_settings import SourceSettings

IMAGES = Layout(
    required=["dicom_id", "subject_id", "study_id"],
    columns={
        "path": "path",
        "patient": "subject_id",
        "exam": "study_id",
        "date": "StudyDate",
        "split": "split",
    },
)
LABELS = Layout(
    required=["study_id", "Cardiomegaly"],
    columns={"exam": "study_id"},
    finding_columns=chexpert.FINDING_COLUMNS,
    blank="negative",
    rules_out=frozenset({COVID}),  # Its images are from 2011 to 2016.
)


def read(source: SourceSettings) -> SourceListing:
    images = _list_images(source)
    labels = LABELS.open(LABELS.read(_find(source, "chexpert")), source)
    return SourceListing(join_labels(images, labels, LABELS.readings(labels, source)))


def _list_images(source: SourceSettings) -> pd.DataFrame:
    table = IMAGES.read(_find(source, "metadata"))
    image, patient, exam = map(table.column, IMAGES.required)
    split = read_table(_find(source, "split"), exact_headings("dicom_id", "split"))
    roles = dict(zip(split.column("dicom_id"), split.column("split"), strict=True))
    table = table.with_column("split", image.map(roles))
    paths = "files/p" + patient.str[:2] + "/p" + patient + "/s" + exam + "/" + image + ".jpg"
    columns = IMAGES.open(table.with_column("path", paths), source)
    unlabelled = map_distinct(lambda _: Reading(Labels()), columns.cells("labels"))
    return list_rows(columns, unlabelled, image_folder(source, table.path))


def _find(source: SourceSettings, part: str) -> AnyPath:
    root = as_path(source.path)
    return find_table(root.parent if root.is_file() else root, f"mimic-cxr-2.0.0-{part}.csv")

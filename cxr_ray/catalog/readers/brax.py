"""BRAX, from Hospital Israelita Albert Einstein (Reis et al., Scientific Data, 2022)."""

from dataclasses import replace

from cxr_ray.catalog.files import find_table
from cxr_ray.catalog.readers import chexpert
from cxr_ray.catalog.readers.layout import Layout
from cxr_ray.catalog.readers.table import image_folder
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

LAYOUT = Layout(
    required=["PngPath", "PatientID", "Cardiomegaly"],
    columns={
        "path": "PngPath",
        "patient": "PatientID",
        "exam": "AccessionNumber",
        "date": "StudyDate",
        "age": "PatientAge",
        "sex": "PatientSex",
        "scanner": "Manufacturer",
    },
    finding_columns=chexpert.FINDING_COLUMNS,
    blank="negative",
)


def read(source: SourceSettings) -> SourceListing:
    path = find_table(
        as_path(source.path), "master_spreadsheet_update.csv", "master_spreadsheet.csv"
    )
    root = image_folder(source, path)
    layout = LAYOUT
    if (root / "Anonymized_DICOMs").is_dir() and not (root / "images").is_dir():
        layout = replace(LAYOUT, columns={**LAYOUT.columns, "path": "DicomPath"})
    return SourceListing(layout.list_images(layout.read(path), source))

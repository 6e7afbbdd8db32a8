"""A table with a row for each image: a user's own, or that of a published set."""

from typing import Any

import pandas as pd

from cxr_ray.catalog.columns import TableColumns, headings_of, map_distinct
from cxr_ray.catalog.findings import Labels, Reading
from cxr_ray.catalog.image_paths import find_images
from cxr_ray.catalog.label_table import set_readings
from cxr_ray.catalog.readers.covidx_table import is_covidx_table, read_covidx_table
from cxr_ray.catalog.source_listing import SourceListing, with_all_fields
from cxr_ray.catalog.table_files import read_table, without_totals
from cxr_ray.catalog.table_labels import merge_rows, read_labels
from cxr_ray.catalog.unused_ids import find_patient
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import AnyPath, as_path
from cxr_ray.study.source_settings import SourceSettings

PATIENT_FOLDER = r"(?:^|/)(patient[_-]?\d+|sub-\w+)/"  # as in CheXpert and in BIDS


def read(source: SourceSettings) -> SourceListing:
    columns = open_table(source)
    if source.label_table:
        columns.fields.pop("labels", None)
        readings = map_distinct(lambda _: Reading(Labels()), columns.cells("path"))
    else:
        readings = read_labels(columns, source)
    images = list_rows(columns, readings, image_folder(source, columns.table.path))
    from_names = [find_patient(x, source.patient_pattern or PATIENT_FOLDER) for x in images["name"]]
    images["patient"] = images["patient"].where(
        images["patient"].notna(), pd.Series(from_names, dtype=object)
    )
    return SourceListing(images, [columns])


def open_table(source: SourceSettings) -> TableColumns:
    path = as_path(source.path)
    if is_covidx_table(path):
        return TableColumns(read_covidx_table(path), source.columns, source.attributes)
    # RSNA's `patientId` names an image, and its table has no other column for that.
    path_headings = headings_of("path", source.columns)
    table = read_table(
        path, {"path": path_headings + ([] if "path" in source.columns else ["Target"])}
    )
    chosen: dict[Any, str] = dict(source.columns)
    if {"patientId", "Target"} <= set(table.header) and "box" in TableColumns(table, chosen).fields:
        own_path = {} if table.columns_named(path_headings) else {"path": "patientId"}
        chosen = own_path | {"patient": ""} | chosen
    columns = TableColumns(table, chosen, source.attributes)
    if "path" not in columns.fields:
        raise InputError(f"{table.header_location}: the table needs a column `path`")

    columns.table, totals = without_totals(table, columns.cells("path"))
    columns.notes += totals
    return columns


def image_folder(source: SourceSettings, table: AnyPath) -> AnyPath:
    return as_path(source.images) if source.images else table.parent


def list_rows(columns: TableColumns, readings: pd.Series, root: AnyPath) -> pd.DataFrame:
    """A row for each image. One that is listed under two patients stays twice, which joins them."""
    table, written = columns.table, columns.cells("path")
    if (is_blank := written == "").any():
        location = table.location(is_blank.idxmax())
        raise InputError(f"{location}: the path is blank; fill it in or delete the row")
    locations = table.locations()
    images = find_images(written, root, locations).join(columns.values())
    images["location"] = pd.Series(locations, images.index, dtype=object)
    images = set_readings(images, merge_rows(columns, readings, images["name"]))
    return with_all_fields(images.drop_duplicates(["name", "patient", "given_role"]))

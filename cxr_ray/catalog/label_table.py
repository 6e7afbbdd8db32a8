"""Labels in a second table, joined to the images by their exam, or else by file or by patient."""

import re

import pandas as pd

from cxr_ray.catalog.columns import TableColumns, headings_of, map_distinct
from cxr_ray.catalog.files import stem
from cxr_ray.catalog.findings import Labels, Reading
from cxr_ray.catalog.ids import normalise_id
from cxr_ray.catalog.table_files import read_table, without_totals
from cxr_ray.catalog.table_labels import merge_rows, read_labels
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import as_path
from cxr_ray.study.source_settings import SourceSettings

# The fields by which the tables may be joined, the best first, with their columns among the images.
KEY_COLUMNS = {"exam": "exam", "path": "name", "patient": "patient"}
# One exam has a frontal and a lateral image, so its row cannot say what kind an image is.
FIELDS_OF_ONE_IMAGE = ["view", "excluded"]
# For these, the table wins over the DICOM headers, which an export may have shifted or blanked.
FIELDS_THAT_OVERRULE_HEADERS = ["date", "age", "sex", "hospital", "scanner"]
DATE_HEADING = re.compile(r"^(?!.*(birth|death|update|validate)).*date", re.IGNORECASE)
MAX_ROWS_TO_NAME = 5


def add_label_table(
    images: pd.DataFrame, before_headers: pd.DataFrame, source: SourceSettings
) -> tuple[pd.DataFrame, TableColumns]:
    """The images with the labels of the source's `label_table`, and that table.

    `before_headers` has the same images as the source listed them, without their DICOM headers.
    """
    assert source.label_table
    keys = [
        x
        for field in KEY_COLUMNS
        for x in headings_of(field, {}) + headings_of(field, source.columns)
    ]
    table = read_table(as_path(source.label_table), {"exam": keys})
    if table.cells.empty:
        raise InputError(f"{table.path}: the table has no rows")
    columns = TableColumns(table, source.columns, source.attributes)
    _recognise_exam_column(images, columns, source)
    key = _choose_key(images, columns)
    columns.table, totals = without_totals(table, columns.cells(key))
    columns.notes += totals
    # A patient's one row cannot give the age at each of several exams.
    is_by_patient = key == "patient" and "date" not in columns.fields
    if is_by_patient and source.columns.get("date") != "":
        _refuse_unused_dates(images, columns)
    fields = [x for x in FIELDS_THAT_OVERRULE_HEADERS if not (is_by_patient and x == "age")]
    if key == "patient":
        fields.remove("date")  # The join needs it.
    without_headers = images.assign(**dict(before_headers.loc[images.index, fields].items()))
    joined = join_labels(without_headers, columns, read_labels(columns, source))
    joined[fields] = joined[fields].where(joined[fields].notna(), images[fields])
    return joined, columns


def join_labels(images: pd.DataFrame, columns: TableColumns, readings: pd.Series) -> pd.DataFrame:
    """An image without a row has no label. A row also fills in the image's unknown fields."""
    field = _choose_key(images, columns)
    to_key = _file_key if field == "path" else normalise_id
    row_keys = map_distinct(to_key, columns.cells(field))
    image_keys = map_distinct(lambda value: value and to_key(value), images[KEY_COLUMNS[field]])
    has_key = row_keys != ""
    rows = columns.values()[has_key]
    if field == "patient" and "date" in columns.fields:  # A patient's visits have their own labels.
        field = "patient and date"
        row_keys = (row_keys + " " + rows["date"].astype("str")).fillna("").astype(object)
        image_keys = image_keys.astype("str") + " " + images["date"].astype("str")
        has_key = row_keys != ""
        rows = rows[has_key[rows.index]]
    if not has_key.any():
        raise InputError(
            f"{columns.table.header_location}: no row gives the {field} to join it by. Fill in "
            'that column, or leave it unused with a line such as `columns: {exam: ""}`.'
        )
    rows["reading"] = merge_rows(columns, readings, row_keys.where(has_key, row_keys.index))
    unmatched = row_keys.index[~row_keys.isin(image_keys)]
    rows = rows.set_axis(row_keys[has_key]).groupby(level=0, sort=False).head(1)
    if field != "path":
        rows = rows.drop(columns=FIELDS_OF_ONE_IMAGE)

    has_row = image_keys.isin(rows.index)
    if not has_row.any():
        raise InputError(
            f"{columns.table.path}: no row's {field} is that of an image. The rows have such as "
            f"{row_keys.iloc[0]!r}, and the images such as {image_keys.iloc[0]!r}. Check the "
            "source's `columns`."
        )
    note = (
        f"{columns.table.path} is joined by {field}. {(~has_row).sum():,} images have no row, "
        f"and {len(unmatched):,} of its rows have no image."
    )
    if len(unmatched):
        note += f" The first of those rows: {', '.join(map(str, unmatched[:MAX_ROWS_TO_NAME]))}."
    columns.notes.append(note)
    matched = rows.reindex(image_keys).set_axis(images.index).astype(object)
    matched = matched.where(matched.notna(), None)
    _require_same_patients(images, matched["patient"], columns)
    images = set_readings(
        images, map_distinct(lambda x: x or Reading(Labels()), matched.pop("reading"))
    )
    for name, values in matched.items():
        images[name] = (
            images[name].where(images[name].notna(), values) if name in images else values
        )
    return images


def set_readings(images: pd.DataFrame, readings: pd.Series) -> pd.DataFrame:
    return images.assign(
        labels=map_distinct(lambda reading: reading.labels, readings),
        uncertain=map_distinct(lambda reading: reading.uncertain, readings),
    )


def _recognise_exam_column(
    images: pd.DataFrame, columns: TableColumns, source: SourceSettings
) -> None:
    """A column under any heading is the exam's, if most of its cells are the images' exams."""
    if {"exam", "path"} & columns.fields.keys() or "exam" in source.columns:
        return
    # Small numbers could as well be a count of the rows.
    exams = {x for x in map(normalise_id, images["exam"].dropna().unique()) if len(x) > 5}
    for index, cells in columns.table.cells.items():
        is_free = exams and index not in columns.uses()
        if is_free and map_distinct(normalise_id, cells).isin(exams).mean() > 0.5:
            columns.fields["exam"] = index
            return


def _refuse_unused_dates(images: pd.DataFrame, columns: TableColumns) -> None:
    """Without its date, a row about one visit would label all the visits of its patient."""
    header = columns.table.header
    unused = [x for n, x in enumerate(header) if n not in columns.uses() and DATE_HEADING.match(x)]
    if unused and (images.groupby("patient")["date"].nunique() > 1).any():
        raise InputError(
            f"{columns.table.header_location}: some patients have images from several days, and "
            f"this table has no exam to join them by. If {unused[0]!r} is the day of the image, "
            f"set `columns: {{date: {unused[0]!r}}}`. If a row holds for all of a patient's "
            'images, set `columns: {date: ""}`.'
        )


def _require_same_patients(
    images: pd.DataFrame, in_table: pd.Series, columns: TableColumns
) -> None:
    """Stop if an image's row names another image's patient. Ids that no image has are allowed."""
    own, named = (
        map_distinct(lambda x: x and normalise_id(x), ids) for ids in (images["patient"], in_table)
    )
    if (differs := own.notna() & (own != named) & named.isin(own.dropna())).any():
        first = differs.idxmax()
        raise InputError(
            f"{columns.table.path}: for {differs.sum():,} images, the row names another patient. "
            f"The first is {images['name'][first]}, of {images['patient'][first]} and not "
            f"{in_table[first]}. Correct the table, or if its ids are of another kind, set "
            '`columns: {patient: ""}`.'
        )


def _choose_key(images: pd.DataFrame, columns: TableColumns) -> str:
    for field, column in KEY_COLUMNS.items():
        if field in columns.fields and images[column].notna().any():
            if field == "patient" and "exam" in columns.fields:
                break  # A patient's exams have different labels, so any join would be a guess.
            return field
    raise InputError(
        f"{columns.table.header_location}: this table and the images have no exam, file name or "
        "patient in common to join them by. Name the exam's column with `columns: {exam: HEADING}`."
    )


def _file_key(path: str) -> str:
    return stem(path.replace("\\", "/").rpartition("/")[2])

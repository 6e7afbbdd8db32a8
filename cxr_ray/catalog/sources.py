"""Reading one source: its reader's list, then the DICOM headers, and then any table of labels."""

from typing import NamedTuple

import pandas as pd

from cxr_ray.catalog.attributes import PREFIX
from cxr_ray.catalog.columns import TableColumns, map_distinct
from cxr_ray.catalog.header_fields import add_headers, choose_headers
from cxr_ray.catalog.label_table import add_label_table
from cxr_ray.catalog.readers import READERS, USER_KINDS
from cxr_ray.catalog.source_listing import SourceListing, records_to_frame
from cxr_ray.catalog.unused_ids import refuse_ids_in_columns, refuse_ids_in_names
from cxr_ray.catalog.views import view_in_name
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import RAY_WORKING_DIR, as_path
from cxr_ray.study.source_settings import SourceSettings

# For a folder of images, these settings describe the columns of its `label_table`.
TABLE_OPTIONS = ("columns", "finding_columns", "attributes", "blank", "uncertain")
MIN_FOLDERS_OF_PATIENTS = 10
NOT_UPLOADED = ". A Ray job uploads no data, so give a path on a shared mount or below s3://."


class SourceAccount(NamedTuple):
    """How a source was read, for the user to confirm."""

    columns: dict[str, dict[str, str | None]]  # by table and heading: its use, or None if unused
    notes: list[str]


def list_source(name: str, source: SourceSettings, quick: bool = False) -> SourceListing:
    """`quick` passes over the headers of a large table that already gives patient and view."""
    kind = source.kind or name
    _check_settings(name, kind, source)
    listing = READERS[kind].read(source)
    if not isinstance(listing, SourceListing):
        listing = SourceListing(records_to_frame(listing))
    images, tables, notes = listing.images, list(listing.tables), list(listing.notes)

    if kind in USER_KINDS:
        in_names = map_distinct(view_in_name, images["name"])
        images["view"] = images["view"].where(images["view"].notna(), in_names)
    before_headers = images
    if READERS[kind].reads_headers and len(images):
        to_read, skipped = choose_headers(images, quick and not source.filter)
        images = add_headers(images, to_read | (kind == "dicom"), only_dicom=kind == "dicom")
        if skipped:
            notes.append(
                f"The headers of {skipped:,} files were not read, since the table gives their "
                "patient and view. `run` reads them, and may leave out some more."
            )
        if kind not in USER_KINDS:  # Their ids are made up for each file, and name no patient.
            images = images.assign(patient=None, exam=None, date=None, hospital=None, scanner=None)
    if images.empty:
        raise InputError(f"{source.path}: source {name} lists no images")
    if source.label_table:
        images, label_table = add_label_table(images, before_headers, source)
        tables.append(label_table)
    elif kind in ("folders", "dicom") and not source.label:
        _refuse_patients_as_classes(source, images)
    _require_named_columns(name, source, images, tables)
    images = images.reset_index(drop=True)
    return SourceListing(images, tables, notes + [note for x in tables for note in x.notes])


def read_source(
    name: str, source: SourceSettings, quick: bool = False
) -> tuple[pd.DataFrame, SourceAccount]:
    """Like `list_source`, but it stops if the images seem to have patient ids that go unused."""
    images, tables, notes = list_source(name, source, quick)
    is_users_own = (source.kind or name) in USER_KINDS
    if is_users_own and not source.no_patient_ids and images["patient"].isna().all():
        for table in tables:
            refuse_ids_in_columns(table)
        refuse_ids_in_names(source, set(images.loc[images["excluded"].isna(), "name"]))
    columns = {str(table.table.path): _uses_by_heading(table) for table in tables}
    return images, SourceAccount(columns, list(notes))


def _refuse_patients_as_classes(source: SourceSettings, images: pd.DataFrame) -> None:
    """A PACS exports a folder for each patient, which looks like a folder for each class."""
    classes = images["labels"].map(lambda labels: min(labels.positive, default=None))
    patients_by_class = images.groupby(classes)["patient"].nunique()
    if (patients_by_class == 1).sum() >= max(MIN_FOLDERS_OF_PATIENTS, len(patients_by_class) / 2):
        raise InputError(
            f"{source.path}: folders such as {patients_by_class.idxmin()} hold one patient each, "
            "so they are no classes. Give the table that has the labels as the source's "
            "`label_table`, or run `cxr-ray init FOLDER TABLE`."
        )


def _uses_by_heading(columns: TableColumns) -> dict[str, str | None]:
    uses = columns.uses()
    return {
        heading or f"column {index + 1}": uses.get(index)
        for index, heading in enumerate(columns.table.header)
        if heading or columns.table.cells[index].any()
    }


def _check_settings(name: str, kind: str, source: SourceSettings) -> None:
    if kind not in READERS:
        kinds = ", ".join(READERS)
        raise InputError(
            f"sources.{name}: no reader is called {kind!r}; set `kind` to one of {kinds}"
        )
    for option in sorted({option for reader in READERS.values() for option in reader.options}):
        if getattr(source, option) and option not in READERS[kind].options:
            raise InputError(f"sources.{name}: kind {kind} takes no `{option}`")
    if kind in ("folders", "dicom") and not source.label_table:
        for option in filter(lambda option: getattr(source, option), TABLE_OPTIONS):
            raise InputError(
                f"sources.{name}: kind {kind} takes `{option}` only with `label_table`"
            )
    if source.label and source.label_table:
        raise InputError(f"sources.{name}: give `label` or `label_table`, and not both")
    for setting, path in source.paths().items():
        try:
            if not as_path(path).exists():
                advice = NOT_UPLOADED if RAY_WORKING_DIR in path else ""
                raise InputError(f"sources.{name}.{setting}: {path} does not exist{advice}")
        except OSError as error:
            raise InputError(f"sources.{name}.{setting}: cannot reach {path}: {error}") from None


def _require_named_columns(
    name: str, source: SourceSettings, images: pd.DataFrame, tables: list[TableColumns]
) -> None:
    """Each heading in `columns` and `attributes` must be in one of the source's tables."""
    absent = [x for x in source.attributes if PREFIX + x not in images]
    for heading in filter(None, source.columns.values()):
        if not any(columns.table.columns_named([heading]) for columns in tables):
            absent.append(heading)
    if absent:
        headers = " and ".join(repr(",".join(x.table.header)[:200]) for x in tables)
        raise InputError(
            f"{source.path}: the table of source {name} needs a column `{absent[0]}`"
            + (f"; its header is {headers}" if tables else "")
        )

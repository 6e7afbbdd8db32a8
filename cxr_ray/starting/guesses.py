"""Guessing a source's settings from its files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cxr_ray.catalog.column_labels import cell_value, choose_finding_columns
from cxr_ray.catalog.columns import TableColumns, headings_of
from cxr_ray.catalog.files import IMAGE_SUFFIXES, is_system_file, may_be_an_image, walk_files
from cxr_ray.catalog.label_table import KEY_COLUMNS
from cxr_ray.catalog.readers.covidx_table import is_covidx_table
from cxr_ray.catalog.sources import list_source
from cxr_ray.catalog.table_files import TABLE_SUFFIXES, read_table
from cxr_ray.catalog.table_labels import choose_label_column
from cxr_ray.catalog.unused_ids import find_patient, repeated_id_columns, repeated_id_pattern
from cxr_ray.errors import InputError
from cxr_ray.study.source_settings import SourceSettings

# A file by which each published set's download is recognised.
MARKER_FILES = {
    "nih": "Data_Entry_2017*.csv*",
    "mimic": "mimic-cxr-2.0.0-metadata.csv*",
    "padchest": "PADCHEST_*.csv*",
    "brax": "master_spreadsheet*.csv",
    "vindr": "annotations/image_labels_train.csv",
    "siim": "train-rle.csv",
    "rsna": "stage_2_train_labels.csv",
    "covidx": "train_COVIDx*.txt",
    "chexpert": "*/patient*/study*/view*_frontal.*",
    "kermany": "*/PNEUMONIA/person*_bacteria_*",
    "montgomery": "CXR_png/MCUCXR_*",
    "shenzhen": "CXR_png/CHNCXR_*",
}
PART_OF_A_CLASS = re.compile(r"images?|masks?", re.I)  # as in COVID/images/
MAX_VALUES_OF_AN_ATTRIBUTE = 20
# The audit should test these. Other columns may repeat the label, so they are only suggested.
PLACE_HEADING = re.compile(
    r"ward|department|unit|room|location|clinic\b|portable|mobile|vendor", re.I
)
# An attribute's values appear in the report, and free text could name a person.
FREE_TEXT_HEADING = re.compile(r"comment|note|remark|report|impression|history|name", re.I)


class Guess(NamedTuple):
    setting: str
    value: Any
    reason: str
    is_active: bool = True  # Otherwise it is written as a comment.
    is_of_the_source: bool = True  # Otherwise it is a section of the study.


ONLY_PNEUMONIA = Guess(
    "task",
    {"classes": ["Pneumonia"]},
    "Without this line, the bacterial and viral causes that the file names give are classes too.",
    is_of_the_source=False,
)
OWN_SPLIT = Guess(
    "split",
    {"kind": "given"},
    "The study cross-validates, and so trains on the images in test/ too. To train on train/ and "
    "test on test/, remove the # from the next line.",
    is_active=False,
    is_of_the_source=False,
)


class IncompleteGuess(Exception):
    """The data cannot be read with these guesses, which are still a start for the user."""

    def __init__(self, guesses: list[Guess], cause: InputError) -> None:
        super().__init__(str(cause))
        self.guesses = guesses


def guess_source(data: Path, images: Path | None = None) -> list[Guess]:
    """`data` is a table, or a folder with images and perhaps tables.

    `images` is the folder of a table's images, if the user has named it.
    """
    data = _inside_wrappers(data)
    folder = images or (data if data.is_dir() else data.parent)
    for kind, marker in MARKER_FILES.items():
        found = next(folder.glob(marker), None)
        if found and data in (folder, found):
            reason = f"It has {found.relative_to(folder)}, as that published set does."
            more = [ONLY_PNEUMONIA, OWN_SPLIT] if kind == "kermany" else []
            return [Guess("kind", kind, reason), Guess("path", data, ""), *more]
    if data.is_file() and is_covidx_table(data):
        return [Guess("kind", "covidx", "Its lines are like COVIDx's."), Guess("path", data, "")]

    guesses = list(_guess_files(data, folder))
    try:
        details = _guess_from_listing(guesses)
    except InputError as error:
        raise IncompleteGuess(guesses, error) from None
    return [guess for guess in guesses if guess.setting != "columns"] + details


def _inside_wrappers(data: Path) -> Path:
    """An unpacked download often holds nothing but one folder, which has the folders of images."""
    entries = [x for x in data.iterdir() if not is_system_file(x.name)] if data.is_dir() else []
    if len(entries) != 1 or not entries[0].is_dir():
        return data
    subfolders = [x for x in entries[0].glob("*/") if not PART_OF_A_CLASS.fullmatch(x.name)]
    return _inside_wrappers(entries[0]) if subfolders or _tables_in(entries[0]) else data


def _guess_files(data: Path, folder: Path) -> Iterator[Guess]:
    """The kind of source, its tables, and any of their columns that has no usual heading."""
    tables = _tables_in(folder) if data.is_dir() else [_open(data)]
    if data.is_dir() and not any(map(_has_labels, tables)):
        tables = []  # They hold only metadata, so the folders must give the labels.
    elif data.is_dir() and sum("path" in table.fields for table in tables) > 1:
        tables = list(filter(_has_labels, tables))
    with_paths = [table for table in tables if "path" in table.fields or _path_heading(table)]
    if len(with_paths) > 1:
        names = " and ".join(table.table.path.name for table in with_paths[:2])
        raise InputError(f"{folder}: both {names} list images; give one of them to `cxr-ray init`")
    main = with_paths[0] if with_paths else None
    label_table = None
    if not (main and _has_labels(main)):
        others = _tables_in(folder) if main else tables
        label_table = next(
            (x for x in others if _has_labels(x) and (not main or x.table.path != main.table.path)),
            None,
        )

    if main:
        yield Guess("kind", "table", "The table has a row for each image.")
        yield Guess("path", Path(main.table.path), "")
        own_folder = folder / main.table.path.name.partition(".")[0]
        if data.is_file() and folder != data.parent:
            yield Guess("images", folder, "")
        elif (
            own_folder.is_dir()
            and "path" in main.fields
            and not main.cells("path").str.contains(r"[/\\]").any()
        ):
            yield Guess("images", own_folder, "This folder is named like the table.")
        if "path" not in main.fields:
            yield Guess("columns", {"path": _path_heading(main)}, "")
    else:
        if not any(may_be_an_image(name) for _, name in walk_files(folder)):
            raise InputError(f"{data}: found no images, and no table with a column of file names")
        how = (
            "Their DICOM headers"
            if label_table
            else "Their folders' names are the labels. Any DICOM headers"
        )
        yield Guess(
            "kind",
            "folders",
            f"No table names the files, so all are listed. {how} give the patient.",
        )
        yield Guess("path", folder, "")
    if label_table:
        reason = (
            "This table has the labels. Its rows are joined to the images by exam, if it has one."
        )
        yield Guess("label_table", Path(label_table.table.path), reason)


def _guess_from_listing(guesses: list[Guess]) -> list[Guess]:
    """Read the source as guessed so far, and say what its columns were taken for."""
    values = {
        x.setting: str(x.value.absolute()) if isinstance(x.value, Path) else x.value
        for x in guesses
    }
    source = SourceSettings.model_validate(values)
    images, tables, _ = list_source("data", source, quick=True)

    columns: dict[str, str] = {}
    for table in reversed(tables):
        columns |= {field: table.table.header[index] for field, index in table.fields.items()}
    reason = "What each of these columns is taken for."
    more = []
    if images["patient"].isna().all():
        if headings := [heading for table in tables for heading in repeated_id_columns(table)]:
            columns["patient"] = headings[0]
            reason += (
                f" The values of {headings[0]} repeat like patient ids; confirm that they are."
            )
        elif pattern := repeated_id_pattern(set(images["name"])):
            example = next(filter(None, (find_patient(x, pattern) for x in images["name"])))
            more.append(
                Guess(
                    "patient_pattern",
                    pattern,
                    f"It finds what repeats like a patient id, such as {example}.",
                )
            )
        else:
            doubt = "No patient id was found, so the split is by image. A file's name may hold one."
            more.append(Guess("patient_pattern", r"(P\d+)", doubt, is_active=False))
    if not tables:
        return more + ([OWN_SPLIT] if (images["given_role"] == "test").any() else [])
    return [
        Guess("columns", columns, reason),
        *more,
        *_guess_labels(tables[-1]),
        *_guess_attributes(tables, columns),
    ]


def _guess_labels(table: TableColumns) -> Iterator[Guess]:
    if not table.findings:
        return
    headings = [table.table.header[index] for index in table.findings.values()]
    yield Guess("finding_columns", headings, "These columns are findings. Remove any that is none.")
    cells = [
        set(map(cell_value, table.table.cells[index].unique())) for index in table.findings.values()
    ]
    values = set().union(*cells)
    if "blank" in values and "negative" not in values:
        yield Guess(
            "blank",
            "negative",
            "No cell says 0, so a blank one is taken to mean that the finding is absent.",
        )
    elif "blank" in values:
        yield Guess(
            "blank", "unknown", "If a blank cell means that the finding is absent, write negative."
        )
    if "uncertain" in values:
        yield Guess("uncertain", "unknown", "What -1 means: unknown, positive or negative.")


def _guess_attributes(tables: Sequence[TableColumns], columns: dict[str, str]) -> Iterator[Guess]:
    """Unused columns with a few different values."""
    headings = []
    for table in tables:
        cells = table.table.cells
        max_values = min(MAX_VALUES_OF_AN_ATTRIBUTE, len(cells) / 4)
        for index, heading in enumerate(table.table.header):
            is_used = index in table.uses() or heading in columns.values()
            if not heading or is_used or FREE_TEXT_HEADING.search(heading):
                continue
            if 1 < cells[index].nunique() <= max_values:
                headings.append(heading)
    places = list(dict.fromkeys(filter(PLACE_HEADING.search, headings)))
    reason = "Columns to keep for filters, subgroups and the audit."
    if places and (others := [heading for heading in headings if heading not in places]):
        reason += f" You could add: {', '.join(others)}."
    if headings:
        yield Guess("attributes", places or headings, reason, is_active=bool(places))


def _tables_in(folder: Path) -> list[TableColumns]:
    tables = []
    for path in sorted(folder.iterdir()):
        is_lock_file = path.name.startswith("~$")  # Excel leaves one beside an open workbook.
        if (
            "submission" not in path.name.lower()
            and path.name.lower().endswith(TABLE_SUFFIXES)
            and not (is_system_file(path.name) or is_lock_file)
        ):
            tables.append(_open(path))
    return tables


def _open(path: Path) -> TableColumns:
    """Of a workbook's sheets, this takes the one that can be joined to images."""
    keys = [heading for field in KEY_COLUMNS for heading in headings_of(field, {})]
    try:
        table = read_table(path, {"path": keys})
    except InputError:  # Its headings may all be unusual ones.
        table = read_table(path, {})
    return TableColumns(table, {})


def _has_labels(table: TableColumns) -> bool:
    choose_label_column(table, SourceSettings(path=str(table.table.path)))
    return "labels" in table.fields or bool(choose_finding_columns(table))


def _path_heading(table: TableColumns) -> str | None:
    """The heading of the first column whose cells mostly end like the names of images."""
    for index, heading in enumerate(table.table.header):
        cells = table.table.cells[index]
        if heading and cells.str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5:
            return heading
    return None

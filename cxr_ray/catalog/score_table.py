"""Reading another model's scores from a table, and finding the image that each row means."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.catalog.blanks import BLANKS
from cxr_ray.catalog.columns import HEADINGS, OTHER_HEADINGS
from cxr_ray.catalog.files import stem
from cxr_ray.catalog.filters import as_numbers
from cxr_ray.catalog.findings import canonical_name, spelling_key
from cxr_ray.catalog.ids import normalise_id
from cxr_ray.catalog.table_files import TextTable, read_table
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import AnyPath, absolute
from cxr_ray.study.settings import Study

PATH_HEADINGS = [*HEADINGS["path"], *OTHER_HEADINGS["path"]]
EXAM_HEADINGS = OTHER_HEADINGS["exam"]
AFTER_A_CLASS_NAME = re.compile(r"[\s_](score|probability)$", re.IGNORECASE)
HEADINGS_OF_A_LONE_SCORE = ("score", "probability")  # for a study with one class


class ScoreTable(NamedTuple):
    scores: pd.DataFrame  # a column for each class, by the paths of the study's files
    classes_without_column: list[str]
    unmatched_rows: int  # They name no image of the study.


def read_scores(
    path: AnyPath, study: Study, images: pd.DataFrame, required_classes: Sequence[str] | None
) -> ScoreTable:
    """An image whose row has a blank score is left out, like one that has no row."""
    table = read_table(path, {"path": [*PATH_HEADINGS, *EXAM_HEADINGS]})
    columns = _class_columns(table, study.classes)
    scores = pd.DataFrame({name: _numbers(table, column) for name, column in columns.items()})
    scores = scores.dropna(axis=1, how="all")  # The model does not report such a class.
    lacking = [name for name in study.classes if name not in scores]
    if scores.empty or (lacking and (required_classes or study.task.kind == "multiclass")):
        raise InputError(
            f"{table.header_location}: there are no scores for {', '.join(lacking)}. The headings "
            f"are {', '.join(table.header)[:300]}. Name each column of scores after its class."
        )
    files = pd.Series(None, table.cells.index, object)
    if path_columns := table.columns_named(PATH_HEADINGS):
        files = _match_files(table, table.cells[path_columns[0]], images)
    exam_columns = table.columns_named(EXAM_HEADINGS)
    if is_by_exam := bool(exam_columns) and files.isna().all():
        files = _match_exams(table, table.cells[exam_columns[0]], images)
    if files.isna().all():
        exams = [f", and whose exams are like {exam}" for exam in images["exam"].dropna()[:1]]
        raise InputError(
            f"{path}: no row names an image of the study, whose paths are like "
            f"{images['path'].iloc[0]}{''.join(exams)}. The last folders and the file's name are "
            "enough."
        )
    unmatched_rows = int(files.isna().sum())
    scores = scores[files.notna()].dropna()
    files = files[scores.index]
    first_rows = scores.index.to_series().groupby(files).transform("first")
    differs = (scores != scores.loc[first_rows].to_numpy()).any(axis=1)
    if differs.any():
        row = differs.idxmax()
        raise InputError(
            f"{table.location(row)}: row {first_rows[row]} gives {files[row]} other scores; "
            "keep one"
        )
    by_file = scores.groupby(files).first()
    if is_by_exam:  # An exam's score holds for each of its images.
        paths = images.groupby(_exam_keys(images))["path"].unique()[by_file.index].explode()
        by_file = by_file.loc[paths.index].set_axis(paths).groupby(level=0).first()
    return ScoreTable(by_file, lacking, unmatched_rows)


def _exam_keys(images: pd.DataFrame) -> pd.Series:
    return images["exam"].map(normalise_id, na_action="ignore")


def _match_exams(table: TextTable, written: pd.Series, images: pd.DataFrame) -> pd.Series:
    """The study's exam for each row, or null."""
    exams = written.map(normalise_id)
    patients_by_exam = images.groupby(_exam_keys(images))["group"].nunique()
    if (is_ambiguous := exams.map(patients_by_exam) > 1).any():
        row = is_ambiguous.idxmax()
        raise InputError(
            f"{table.location(row)}: several of the study's patients have an exam {written[row]}. "
            "Give each row's `path`, or score one source at a time."
        )
    return exams.where(exams.isin(patients_by_exam.index))


def _class_columns(table: TextTable, classes: Sequence[str]) -> dict[str, int]:
    # Our own CSV files have an apostrophe before text that starts like a formula.
    headings = [heading.removeprefix("'") for heading in table.header]
    keys = [spelling_key(canonical_name(x)) for x in headings]
    shortened_keys = [spelling_key(canonical_name(AFTER_A_CLASS_NAME.sub("", x))) for x in headings]
    columns = {}
    for name in classes:
        # Beside `Effusion score`, a column `Effusion` holds a decision or a label.
        found = [
            number
            for number, key in enumerate(shortened_keys)
            if key == spelling_key(name) and key != keys[number]
        ]
        found = found or [number for number, key in enumerate(keys) if key == spelling_key(name)]
        if not found and len(classes) == 1:
            found = table.columns_named(HEADINGS_OF_A_LONE_SCORE)
        if len(found) > 1:
            both = " and ".join(repr(table.header[number]) for number in found)
            raise InputError(f"{table.header_location}: {both} could each be {name}; remove one")
        if found:
            columns[name] = found[0]
    return columns


def _numbers(table: TextTable, column: int) -> pd.Series:
    """NaN for a blank cell. `87%` is 0.87."""
    cells = table.cells[column].astype("str")
    numbers = as_numbers(cells.str.removesuffix("%").str.replace("−", "-")).astype(float)
    is_wrong = ~np.isfinite(numbers) & ~cells.str.lower().isin(BLANKS)
    if is_wrong.any():
        row = is_wrong.idxmax()
        raise InputError(
            f"{table.location(row)}: the score {cells[row]!r} under {table.header[column]!r} is "
            "no number. Correct it, or leave the cell empty."
        )
    return numbers.mask(cells.str.endswith("%"), numbers / 100)


def _match_files(table: TextTable, written: pd.Series, images: pd.DataFrame) -> pd.Series:
    """The study's file for each row, or None.

    A row may give the whole path, or one from the table's folder. Failing that, it may give the
    end of the path, or a path on another computer that ends in the image's name within its source.
    The file's extension does not count then, since models often read converted copies.
    """
    paths = set(images["path"])
    written = written.map(lambda cell: cell.removeprefix("'").replace("\\", "/"))
    in_full = [absolute(os.path.join(str(table.path.parent), cell)) for cell in written]
    files = pd.Series([x if x in paths else None for x in in_full], written.index, object)
    if files.notna().all():
        return files
    by_ending, by_name = defaultdict(set), defaultdict(set)
    for name, path in zip(images["name"], images["path"], strict=True):
        by_name[_endings(name)[0]].add(path)
        for ending in _endings(path):
            by_ending[ending].add(path)
    matched_in_full = set(files)
    for row, cell in written[files.isna()].items():
        endings = _endings(cell)
        found = by_ending.get(endings[0]) or next(filter(None, map(by_name.get, endings)), set())
        if len(found) > 1:
            raise InputError(
                f"{table.location(row)}: {cell} could be {min(found)} or {max(found)}; "
                "give more of its path"
            )
        files[row] = next(iter(found - matched_in_full), None)
    return files


def _endings(path: str) -> list[str]:
    """For `a/b/1.png`, these are `a/b/1`, `b/1` and `1`."""
    parts = stem(os.path.normpath(path)).strip("/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

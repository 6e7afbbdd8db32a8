"""Which column of a table holds what, and the values that those columns give for each row."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from cxr_ray.catalog.attributes import PREFIX
from cxr_ray.catalog.blanks import none_if_blank
from cxr_ray.catalog.dates import parse_dates
from cxr_ray.catalog.records import ROLE_NAMES, parse_age, parse_sex
from cxr_ray.catalog.table_files import Headings, TextTable
from cxr_ray.catalog.views import (
    combine_views,
    parse_described_view,
    parse_view,
    why_no_chest_radiograph,
)

# If a table has two headings of one of these lists, and not the first, the user must choose.
HEADINGS: Headings = {
    "path": ["path", "file", "filename", "filepath", "image", "image path"],
    "labels": ["labels", "label", "finding", "findings", "finding labels"],
    "patient": ["patient", "patient id", "patients", "subject", "subject id"],
    "age": ["age", "patient age"],
    "sex": ["sex", "gender", "patient sex", "patient gender"],
    "severity": ["severity"],
    "split": ["split"],
}
# These count only if the table has none of the above, and the earliest in each list wins.
OTHER_HEADINGS: Headings = {
    "path": [
        "png path",
        "jpg path",
        "dicom path",
        "image file",
        "image name",
        "image index",
        "image id",
        "dicom id",
        "dicom file",
        "img",
        "img path",
        "img name",
        "sop instance uid",
    ],
    "patient": [
        "mrn",
        "medical record number",
        "pid",
        "patient no",
        "patient nr",
        "patient num",
        "patient number",
        "patient code",
        "pat id",
        "pat no",
        "pt id",
        "pt no",
        "subject no",
        "participant",
        "participant id",
        "person",
        "person id",
        "nhs number",
        "hospital number",
    ],
    "age": ["age years", "age y", "age at exam", "age at study", "patient's age"],
    "sex": ["patient's sex", "patient sex dicom"],
    "exam": [
        "accession",
        "accession number",
        "accession no",
        "accession nr",
        "acc no",
        "acc",
        "exam id",
        "study id",
        "study instance uid",
        "study uid",
        "exam",
    ],
    "date": [
        "date",
        "study date",
        "exam date",
        "acquisition date",
        "study date dicom",
        "examination date",
        "cxr date",
        "x-ray date",
        "date of exam",
        "date of examination",
        "date of study",
        "date of cxr",
        "date of x-ray",
    ],
    "site": ["site", "hospital", "institution", "institution name", "centre", "center"],
    "scanner": [
        "scanner",
        "machine",
        "manufacturer model name",
        "manufacturer",
        "manufacturer dicom",
    ],
    "modality": ["modality"],
    "body_part": ["body part", "body part examined"],
    "reader": ["reader", "reader id", "rad id", "radiologist", "annotator", "rater"],
    "box": ["x min", "x", "x1", "bbox", "box", "encoded pixels"],
}
# Every one of these that the table has is read, since each may be the one that says "lateral".
VIEW_HEADINGS = [
    "view",
    "view position",
    "projection",
    "ap/pa",
    "frontal/lateral",
    "view code sequence code meaning",
    "view position dicom",
]
DESCRIPTION_HEADINGS = ["series description", "position", "orientation"]
LATERAL_FLAG_HEADINGS = ["lateral", "is lateral"]


def headings_of(field: str, chosen: Mapping[Any, str]) -> list[str]:
    """All the headings under which a field is looked for. `chosen` is a source's `columns`."""
    if field in chosen:
        return [chosen[field]]
    return [*HEADINGS.get(field, ()), *OTHER_HEADINGS.get(field, ())]


class TableColumns:
    """A table with the meaning of its columns.

    `chosen` names the heading of some fields. An empty heading turns a field off. A heading that
    this table lacks is passed over, since it may be in the source's other table.
    """

    def __init__(
        self, table: TextTable, chosen: Mapping[Any, str], attributes: Sequence[str] = ()
    ) -> None:
        self.table = table
        self.notes: list[str] = []
        self.findings: dict[str, int] = {}  # `read_column_labels` fills it in.
        self.attributes = table.find_columns({x: [x] for x in attributes})
        self.fields = table.find_columns({field: [heading] for field, heading in chosen.items()})
        taken = set(self.fields.values())
        for field in {**HEADINGS, **OTHER_HEADINGS}:
            if field not in self.fields and chosen.get(field) != "":
                usual = table.find_columns({field: HEADINGS[field]}) if field in HEADINGS else {}
                found = [*usual.values(), *table.columns_named(OTHER_HEADINGS.get(field, ()))]
                if free := [index for index in found if index not in taken]:
                    self.fields[field] = free[0]
        if self.fields.get("scanner") in self.attributes.values():
            del self.fields["scanner"]  # The audit would otherwise show it under two names.

        self._views = table.columns_named(VIEW_HEADINGS)
        self._descriptions = table.columns_named(DESCRIPTION_HEADINGS)
        self._lateral_flags = table.columns_named(LATERAL_FLAG_HEADINGS)
        if "view" in self.fields or chosen.get("view") == "":
            self._views = [self.fields["view"]] if "view" in self.fields else []
            self._descriptions = []

    def cells(self, field: str) -> pd.Series:
        """A field's cell in each row. They are all blank if the table has no such column."""
        if field in self.fields:
            return self.table.cells[self.fields[field]]
        return pd.Series("", self.table.cells.index, dtype=object)

    def uses(self) -> dict[int, str]:
        """What each column that is used is taken for."""
        uses = dict.fromkeys(self.attributes.values(), "attribute")
        uses |= dict.fromkeys([*self._views, *self._descriptions, *self._lateral_flags], "view")
        uses |= {index: field for field, index in self.fields.items()}
        return uses | {index: f"the finding {name}" for name, index in self.findings.items()}

    def values(self) -> pd.DataFrame:
        """The fields of `ImageRecord` that the rows give, and the attributes. None is unknown."""
        cells = self.table.cells
        views = [map_distinct(parse_view, cells[index]) for index in self._views]
        views += [map_distinct(parse_described_view, cells[n]) for n in self._descriptions]
        views += [map_distinct(_view_of_flag, cells[index]) for index in self._lateral_flags]
        dates, doubt = parse_dates(self.cells("date"))
        if doubt:
            self.notes.append(f"{self.table.path}: {doubt}")
        values = {
            "patient": map_distinct(none_if_blank, self.cells("patient")),
            "view": map_distinct(combine_views, *views or [self.cells("none")]),
            "age": map_distinct(parse_age, self.cells("age")),
            "sex": map_distinct(parse_sex, self.cells("sex")),
            "severity": map_distinct(none_if_blank, self.cells("severity")),
            "given_role": map_distinct(_parse_role, self.cells("split")),
            "exam": map_distinct(none_if_blank, self.cells("exam")),
            "date": dates,
            "hospital": map_distinct(none_if_blank, self.cells("site")),
            "scanner": map_distinct(none_if_blank, self.cells("scanner")),
            "excluded": map_distinct(
                why_no_chest_radiograph, self.cells("modality"), self.cells("body_part")
            ),
        }
        for name, index in self.attributes.items():
            values[PREFIX + name] = map_distinct(none_if_blank, cells[index])
        return pd.DataFrame(values, dtype=object)


def map_distinct(function: Callable[..., Any], *columns: pd.Series) -> pd.Series:
    """Call a function on each row of these columns, but only once for rows that are equal."""
    results = map(cache(function), *(column.tolist() for column in columns))
    values = np.fromiter(results, object, len(columns[0]))
    return pd.Series(values, columns[0].index, dtype=object)


def _view_of_flag(is_lateral: str) -> str | None:
    return "lateral" if is_lateral.lower() in ("1", "1.0", "true", "yes", "y") else None


def _parse_role(text: str) -> str | None:
    return ROLE_NAMES.get(text.lower(), none_if_blank(text))

"""The settings of one source, and of its filter."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag
from pydantic.functional_validators import field_validator, model_validator

from cxr_ray.study.setting_types import Names, Section, as_list

TableColumn = Literal[
    "path", "labels", "patient", "exam", "date", "view", "age", "sex", "severity", "split", "site",
    "scanner", "modality", "body_part", "reader", "box",
]  # fmt: skip


class NumberRange(Section):
    min: float | None = None
    max: float | None = None


NamesOrRange = Annotated[
    Annotated[Names, Tag("[names]")] | Annotated[NumberRange, Tag("[range]")],
    Discriminator(lambda value: "[range]" if isinstance(value, dict | NumberRange) else "[names]"),
]


class FilterRule(Section):
    label: Names = ()
    """The image has one of these findings."""
    without: Names = ()
    """It is known to have none of these."""
    view: Names = ()
    """The view is one of these, such as `PA`."""
    age: NumberRange | None = None
    """In years, as `{min: 18, max: 65}`. Both ends count, and either may be absent."""
    severity: NamesOrRange = ()
    """Names such as `[MILD, MODERATE]`, or a range of scores."""
    attributes: dict[str, NamesOrRange] = {}
    """The same for the source's `attributes`. A rule may also name them directly: `{Ward: ICU}`."""
    relabel: str | None = Field(default=None, min_length=1)
    """Replace the labels of the matching images with this class."""


class SourceSettings(Section):
    kind: str | None = None
    """A reader, such as `nih`, `table` or `folders`, or your own as `module:name`. By default, the
    source's name.
    """
    path: str = Field(min_length=1)
    """The source's folder, or the file of a table."""
    images: str | None = Field(default=None, min_length=1)
    """The folder with the images of a table. By default, the table's own folder."""
    label_table: str | None = Field(default=None, min_length=1)
    """For your own images: a second table with their labels. It is joined by exam, or else by file
    name or by patient.
    """
    partial: bool = False
    """Go on although more than 1% of the listed files are missing or unreadable."""
    rules_out: Names = ()
    """More findings that a labelled image of this source is known not to have."""
    finding_columns: Names = ()
    """The table's columns that are findings. By default, those that hold 1 and 0."""
    blank: Literal["unknown", "negative"] | None = None
    """What an empty label cell means. By default `unknown`, or what a set's publisher says."""
    uncertain: Literal["unknown", "positive", "negative"] | None = None
    """What -1 in a finding's column means. By default `unknown`."""
    columns: dict[TableColumn, str] = {}
    """The table's headings that are not recognised by themselves, as `{patient: Case No}`.
    An empty one, as in `{site: ""}`, leaves a recognised column unused.
    """
    attributes: Names = ()
    """More of the table's columns to keep, for filters, subgroups and the audit."""
    label: str | None = None
    """For `folders` and `dicom`: the labels of all the images, in place of a folder per class."""
    patient_pattern: str | None = None
    """For your own images: a regular expression that finds the patient in a file's path."""
    no_patient_ids: bool = False
    """Split by image, although a column or the file names look like patient ids."""
    filter: Annotated[tuple[FilterRule, ...], BeforeValidator(as_list)] = ()
    """A rule, or a list of them. An image is used if it meets every condition of one rule."""
    relabel: dict[str, str] = {}
    """New names for findings, as `{old: new}`. Several may share one."""

    def paths(self) -> dict[str, str]:
        """The files and folders that the source names, by setting."""
        paths = {"path": self.path, "images": self.images, "label_table": self.label_table}
        return {setting: path for setting, path in paths.items() if path}

    @model_validator(mode="before")
    @classmethod
    def _move_attributes_of_rules(cls, values: Any) -> Any:
        """`filter: {Ward: ICU}` is short for `filter: {attributes: {Ward: ICU}}`."""
        if not isinstance(values, dict) or not values.get("attributes"):
            return values
        names = [x for x in as_list(values["attributes"]) if str(x) not in FilterRule.model_fields]
        rules = []
        for rule in as_list(values.get("filter")):
            if isinstance(rule, dict) and (named := {x: rule[x] for x in rule if x in names}):
                rule = {x: rule[x] for x in rule if x not in named} | {"attributes": named}
            rules.append(rule)
        return values | {"filter": rules}

    @model_validator(mode="after")
    def _check_attributes_of_rules(self) -> Self:
        for name in (name for rule in self.filter for name in rule.attributes):
            if name not in self.attributes:
                raise ValueError(f"the filter names {name!r}; add it to the source's `attributes`")
        return self

    @field_validator("patient_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

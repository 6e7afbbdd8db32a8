"""What a reader says about one image, and parsers for the values that all sources have."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from cxr_ray.catalog.blanks import none_if_blank
from cxr_ray.catalog.findings import NORMAL, Labels, canonical_name, diseases_among, is_known
from cxr_ray.catalog.views import NOT_FRONTAL, parse_view

# Some of the reasons for leaving an image out, as the column `excluded` gives them.
UNLABELLED = "no label"
MISSING = "file is missing"
UNREADABLE = "unreadable"
FILTERED = "outside the source's filter"
DUPLICATE = "duplicate"
NOT_SAMPLED = "not drawn for the subset"

ROLE_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
QUOTED = r"'[^']*'|\"[^\"]*\""
MAX_AGE = 120
UNITS_PER_YEAR = {"m": 12, "w": 52, "d": 365}


class ImageRecord(NamedTuple):
    name: str  # It identifies the image within its source, whatever the order of the rows.
    location: str  # the file and row that list it, for messages
    path: str
    labels: Labels
    patient: str | None = None
    view: str | None = None
    age: float | None = None
    sex: str | None = None
    severity: str | None = None
    given_role: str | None = None
    exam: str | None = None
    date: str | None = None  # as YYYY-MM-DD
    hospital: str | None = None
    scanner: str | None = None
    uncertain: frozenset[str] = frozenset()  # as in `Reading`
    # These findings count as unknown, but the source would dispute a copy that claims them.
    doubted: frozenset[str] = frozenset()
    inverted: bool = False  # Bone is dark in the file, and only the source says so.
    window: str | None = None  # the `display_digest` of a JSON file beside it, if that has a window
    excluded: str | None = None

    def with_row(self, row: Mapping[str, str]) -> "ImageRecord":
        """Add the `patient`, `view`, `age` and `sex` of a table's row."""
        view = "CT" if row.get("modality", "").upper() == "CT" else parse_view(row["view"])
        record = self._replace(patient=none_if_blank(row["patient"]), view=view)
        return record._replace(age=parse_age(row["age"]), sex=parse_sex(row["sex"]))

    def why_not_frontal(self) -> str | None:
        return self.excluded or NOT_FRONTAL.get(self.view or "")


def split_list(text: str) -> list[str] | None:
    """The items of a list as Python, NumPy or JSON write it, or None if the text is none."""
    if not re.fullmatch(rf"[\[({{]\s*(({QUOTED})\s*,?\s*)*[\])}}]", text):
        return None
    return [item[1:-1].strip() for item in re.findall(QUOTED, text)]


@cache
def parse_findings(text: str) -> frozenset[str]:
    """Read `a|b` or `['a', 'b']`. Raises ValueError wherever a guess could give a wrong label."""
    if text.lower() == "none":
        raise ValueError(f"the label {text!r} is ambiguous; write {NORMAL!r}, or leave it blank")
    parts = split_list(text)
    if parts is None and re.search(r"[,;\[\]\n]", text):
        parts = [part.strip() for part in re.split(r"[|,;\n]", text.strip("[]"))]
        if not all(map(is_known, filter(None, parts))):  # A comma may be part of a label.
            raise ValueError(
                f"cannot tell the labels in {text!r} apart; "
                "write them as a|b, or without the comma if it is one label"
            )
    parts = text.split("|") if parts is None else parts
    names = frozenset(canonical_name(part) for part in parts if none_if_blank(part.strip()))
    if NORMAL in names and diseases_among(names):
        raise ValueError(f"{text!r} is both normal and not; remove one")
    for name in names:
        if name.lower() == "mean" or not name.isprintable():
            raise ValueError(f"{name!r} cannot be the name of a class; rename it")
    return names


@cache
def parse_age(text: str) -> float | None:
    """Years, from `57`, `57,5`, `057Y`, `018M` or `50+`. Anything else is unknown."""
    number_and_unit = r"(\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)\s*(?:\+|or more|(y|m|w|d)[a-z]*)?"
    match = re.fullmatch(number_and_unit, unicodedata.normalize("NFKC", text).lower())
    if not match:
        return None
    years = float(match[1].replace(",", ".")) / UNITS_PER_YEAR.get(match[2], 1)
    return years if years <= MAX_AGE else None


def parse_sex(text: str) -> str | None:
    return {"m": "M", "male": "M", "f": "F", "female": "F"}.get(text.lower(), none_if_blank(text))

"""What a reader says about one image, and the cleaning of the values that sources share."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from cxr_ray.catalog.findings import NORMAL, Findings, canonical

UNLABELLED = "no label"
MISSING = "file is missing"
BLANKS = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "todo"})
ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
OLDEST = 120


class Entry(NamedTuple):
    name: str  # identifies the image in its source, whatever the order of rows
    origin: str  # the file and row that list it
    path: str
    findings: Findings
    patient: str | None = None
    view: str | None = None
    age: float | None = None
    sex: str | None = None
    severity: str | None = None
    given_role: str | None = None
    not_seen: frozenset[str] = frozenset()  # not ruled out, but a copy that claims it is disputed
    inverted: bool = False  # the file has bone dark, and does not say so itself
    excluded: str | None = None


def described(
    name: str, origin: str, path: str, findings: Findings, row: Mapping[str, str]
) -> Entry:
    """An entry with the `patient`, `view`, `age` and `sex` of a table's row."""
    view = "CT" if row.get("modality", "").upper() == "CT" else parse_view(row["view"])
    age, sex = parse_age(row["age"]), parse_sex(row["sex"])
    return Entry(name, origin, path, findings, optional(row["patient"]), view, age, sex)


def optional(text: str) -> str | None:
    return None if text.lower() in BLANKS else text


@cache
def parse_labels(text: str) -> frozenset[str]:
    """Read `a|b`. Raises ValueError where a guess could give a wrong label."""
    if text.lower() == "none":
        raise ValueError(f"the label {text!r} is ambiguous; write {NORMAL!r}, or leave it blank")
    if re.search(r"[,;\[\]\n]", text):
        raise ValueError(f"cannot tell the labels in {text!r} apart; write them as a|b")
    names = frozenset(canonical(part) for part in text.split("|") if optional(part.strip()))
    if NORMAL in names and len(names) > 1:
        raise ValueError(f"{text!r} is both normal and not; remove one")
    for name in names:
        if name.lower() == "mean" or not name.isprintable():
            raise ValueError(f"{name!r} cannot be the name of a class; rename it")
    return names


@cache
def parse_age(text: str) -> float | None:
    """Years, from `57`, `57,5`, `057Y`, `018M` or `50+`. Anything else is unknown."""
    number_and_unit = r"(\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)\s*(?:\+|(y|m|w|d)[a-z]*)?"
    match = re.fullmatch(number_and_unit, unicodedata.normalize("NFKC", text).lower())
    if not match:
        return None
    years = float(match[1].replace(",", ".")) / {"m": 12, "w": 52, "d": 365}.get(match[2], 1)
    return years if years <= OLDEST else None


def parse_sex(text: str) -> str | None:
    return {"m": "M", "male": "M", "f": "F", "female": "F"}.get(text.lower(), optional(text))


@cache
def parse_view(text: str) -> str | None:
    first = re.split(r"[\s_.]", unicodedata.normalize("NFKC", text).upper())[0]
    if first in ("L", "LL", "RL", "LAT") or "LATERAL" in text.upper():
        return "lateral"
    if first in ("CT", "AXIAL", "CORONAL", "SAGITTAL"):
        return "CT"
    return first if first in ("AP", "PA") else optional(text)


def reason_not_frontal(entry: Entry) -> str | None:
    by_view = {"CT": "CT, not a radiograph", "lateral": "lateral view"}.get(entry.view or "")
    return entry.excluded or by_view

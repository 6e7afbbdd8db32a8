"""Noticing patient ids that a source has but the study does not use, in a column or in file names.

Without them the split would be by image, and one person could be in both training and test.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from cxr_ray.catalog.records import BLANKS, ImageRecord
from cxr_ray.catalog.table_files import TextTable
from cxr_ray.errors import InputError
from cxr_ray.study.settings import SourceSettings

MIN_PATIENTS = 8
MAX_IMAGES_PER_PATIENT = 20  # on average. A column with fewer values is a ward or a scanner.
MIN_SHARE_REPEATED = 0.05
# Values that repeat for other reasons: dates, times, and numbers with a fraction.
NOT_AN_ID = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}.*|\d+:\d+.*|-?\d+[.,]\d*[1-9]\d*")
MEASUREMENT_HEADING = re.compile(
    r"date|time|year|weight|height|width|bmi|kvp|exposure|dose|score|follow|rows|columns", re.I
)
NAME_PATTERNS = (
    r"([^/_-]*\d[^/_-]*)[_-][^/]*$",  # the start of a name, as in 00017_2.png
    r"([^/]*\d[^/]*)[_-][^/_-]*$",  # all but its end, as in IM-0115-0001.jpeg
    r"([^/]*\d[^/]*)/.*$",  # the first numbered folder, as in patient17/study1/view1.jpg
)
OTHERWISE = "If they are not patient ids, set `no_patient_ids: true` on the source."


def find_patient(name: str, pattern: str | None) -> str | None:
    """The pattern's first group that matched an image's name, or else all that it matched."""
    match = re.search(pattern, name) if pattern else None
    return next(filter(None, (*match.groups(), match[0])), None) if match else None


def lacks_ids(source: SourceSettings, records: Sequence[ImageRecord]) -> bool:
    """Whether no image has a patient id, and the study has not said that this is so."""
    return not source.no_patient_ids and not any(record.patient for record in records)


def refuse_ids_in_columns(table: TextTable, used_columns: Collection[int]) -> None:
    for index, heading in enumerate(table.header):
        if index in used_columns or MEASUREMENT_HEADING.search(heading):
            continue
        cells = [row.cells[index] for row in table.rows]
        if _look_like_ids([cell for cell in cells if not NOT_AN_ID.fullmatch(cell)], len(cells)):
            raise InputError(
                f"{table.header_location}: the table has no patient column, but the values of "
                f"{heading!r} repeat like patient ids. To split by them, set "
                f"`columns: {{patient: {heading!r}}}` on the source. {OTHERWISE}"
            )


def refuse_ids_in_names(source: SourceSettings, records: Sequence[ImageRecord]) -> None:
    names = sorted({record.name for record in records if not record.excluded})
    for pattern in NAME_PATTERNS:
        ids = [find_patient(name, pattern) or "" for name in names]
        if _look_like_ids(ids, len(names)):
            ((commonest, _),) = Counter(filter(None, ids)).most_common(1)
            first, second, *_ = (n for n, id_ in zip(names, ids, strict=True) if id_ == commonest)
            raise InputError(
                f"{source.path}: no image has a patient id, but names such as {first} and "
                f"{second} seem to hold one. To split by it, set `patient_pattern: '{pattern}'` "
                f"on the source. {OTHERWISE}"
            )


def _look_like_ids(values: Sequence[str], images: int) -> bool:
    """Most images have a value, there are many different values, and some of them repeat."""
    counts = Counter(value for value in values if value.lower() not in BLANKS)
    repeated = sum(count for count in counts.values() if count > 1)
    has_many_values = len(counts) >= max(MIN_PATIENTS, counts.total() / MAX_IMAGES_PER_PATIENT)
    is_mostly_filled = counts.total() > images / 2
    return is_mostly_filled and has_many_values and repeated >= MIN_SHARE_REPEATED * images

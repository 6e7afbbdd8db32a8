"""Noticing patient ids that a source has but the study does not use, in a column or in file names.

Without them the split would be by image, and one person could be in both training and test.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from cxr_ray.catalog.blanks import BLANKS
from cxr_ray.catalog.columns import TableColumns
from cxr_ray.errors import InputError
from cxr_ray.study.source_settings import SourceSettings

MIN_PATIENTS = 8
MAX_IMAGES_PER_PATIENT = 20  # on average. A column with fewer values is a ward or a scanner.
MIN_SHARE_REPEATED = 0.05
MAX_SHARE_OF_ONE_PATIENT = 0.1
# Values that repeat for other reasons: dates, times, and numbers with a fraction.
NOT_AN_ID = re.compile(
    r"(19|20)\d\d(0\d|1[0-2])[0-3]\d|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}.*|\d+:\d+.*|-?\d+[.,]\d*[1-9]\d*"
)
OTHER_HEADING = re.compile(
    r"date|time|year|weight|height|width|bmi|kvp|exposure|dose|score|follow|rows|columns", re.I
)
NAME_PATTERNS = (
    r"(?:^|/)([^/_.-]*\d[^/_.-]*)(?:[_-][^/]*|\.\w+)$",  # the start, as in 17_2.png and 17.png
    r"([^/]*\d[^/]*)[_-][^/_-]*$",  # all but its end, as in IM-0115-0001.jpeg
    r"([^/]*\d[^/]*)/.*$",  # the first numbered folder, as in patient17/study1/view1.jpg
    r"[_-]([A-Za-z]+\d+)[^/]*$",  # a later part, as in 20190131_P17.png
)
OTHERWISE = "If they are not patient ids, set `no_patient_ids: true` on the source."


def find_patient(name: str, pattern: str | None) -> str | None:
    """The pattern's first group that matched an image's name, or else all that it matched."""
    match = re.search(pattern, name) if pattern else None
    return next(filter(None, (*match.groups(), match[0])), None) if match else None


def repeated_id_columns(columns: TableColumns) -> list[str]:
    """The headings of the columns that are not used, but whose values repeat like patient ids."""
    # In research, a "study id" is often the participant.
    used = {index for index, use in columns.uses().items() if use not in ("exam", "attribute")}
    one_row_per_image = columns.table.cells
    if "path" in columns.fields:
        one_row_per_image = one_row_per_image[~columns.cells("path").duplicated()]
    headings = []
    for index, heading in enumerate(columns.table.header):
        if index not in used and not OTHER_HEADING.search(heading):
            cells = one_row_per_image[index].tolist()
            if _look_like_ids([x for x in cells if not NOT_AN_ID.fullmatch(x)], len(cells)):
                headings.append(heading)
    return headings


def refuse_ids_in_columns(columns: TableColumns) -> None:
    for heading in repeated_id_columns(columns):
        raise InputError(
            f"{columns.table.header_location}: the table has no patient column, but the values of "
            f"{heading!r} repeat like patient ids. To split by them, set "
            f"`columns: {{patient: {heading!r}}}` on the source. {OTHERWISE}"
        )


def repeated_id_pattern(names: Collection[str]) -> str | None:
    """A `patient_pattern` whose matches in these file names repeat like patient ids."""
    file_names = {name.rpartition("/")[2] for name in names}
    largest_patients = {}  # by pattern: the most images that one patient would have
    for pattern in NAME_PATTERNS:
        ids = [find_patient(name, pattern) or "" for name in names]
        # Each class's folder may count its files from 1.
        repeats_a_file_name = pattern == NAME_PATTERNS[0] and len(set(ids)) == len(file_names)
        possible_ids = [x for x in ids if not NOT_AN_ID.fullmatch(x)]
        if not repeats_a_file_name and _look_like_ids(possible_ids, len(names)):
            largest_patients[pattern] = max(Counter(filter(None, ids)).values())
    # Prefer the first pattern that gives no patient too many images. In NORMAL2-IM-0001-0001, the
    # start is shared by many names, and is not a patient.
    limit = max(MAX_SHARE_OF_ONE_PATIENT * len(names), MIN_PATIENTS)
    return min(largest_patients, key=lambda x: largest_patients[x] > limit, default=None)


def refuse_ids_in_names(source: SourceSettings, names: Collection[str]) -> None:
    if pattern := repeated_id_pattern(names):
        ids = {name: find_patient(name, pattern) for name in sorted(names)}
        ((commonest, _),) = Counter(filter(None, ids.values())).most_common(1)
        first, second, *_ = (name for name in ids if ids[name] == commonest)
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

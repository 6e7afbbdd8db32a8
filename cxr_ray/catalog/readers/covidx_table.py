"""COVIDx's lists, which have no header, and a line `patient file label source` for each image."""

import re

from cxr_ray.catalog.table_files import TextTable, read_text
from cxr_ray.errors import InputError
from cxr_ray.storage.paths import AnyPath

HEADER = ["patient", "path", "labels", "site"]
# Spaces separate the fields, but some patient ids hold a space too.
LINE = re.compile(r"([^,;\t]+?) +(\S+\.(?:png|jpe?g)) +(\S+)(?: +(\S+))?", re.IGNORECASE)


def is_covidx_table(path: AnyPath) -> bool:
    if path.suffix.lower() != ".txt":
        return False
    return any(LINE.fullmatch(line.strip()) for line in read_text(path).strip().splitlines()[:1])


def read_covidx_table(path: AnyPath) -> TextTable:
    rows = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if match := LINE.fullmatch(line.strip()):
            rows[number] = match.groups("")
        elif line.strip():
            raise InputError(f"{path}, row {number}: this is not `patient file label source`")
    return TextTable.from_rows(path, 1, HEADER, rows)

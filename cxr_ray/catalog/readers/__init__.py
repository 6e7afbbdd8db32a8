"""A reader lists a source's images, and says which findings its labels can rule out."""

from collections.abc import Callable

from cxr_ray.catalog.entry import Entry
from cxr_ray.catalog.readers import cohen, folders, nih, table
from cxr_ray.study.settings import Source

READERS: dict[str, Callable[[Source], list[Entry]]] = {
    "nih": nih.read,
    "cohen": cohen.read,
    "table": table.read,
    "folders": folders.read,
}

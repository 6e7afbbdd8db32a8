"""A reader lists a source's images, and says which findings its labels can rule out."""

from collections.abc import Callable
from typing import NamedTuple

from cxr_ray.catalog.entry import Entry
from cxr_ray.catalog.readers import (
    bimcv,
    cohen,
    covidgr,
    covidnet,
    folders,
    hannover,
    kermany,
    nih,
    nlm,
    rsna,
    table,
)
from cxr_ray.study.settings import Source

# Of two labelled copies of an image, the one from the higher standing stays.
ANONYMOUS, REPUBLISHER, UNKNOWN, PUBLISHER = range(4)


class Reader(NamedTuple):
    read: Callable[[Source], list[Entry]]
    standing: int = PUBLISHER
    site: str | None = None  # the kind of source whose hospital took the images, if another
    options: tuple[str, ...] = ()  # the settings that only some readers take


OWN_KINDS = ("table", "folders", "dicom")  # the others each stand for one published set
FOLDER_OPTIONS = ("label", "patient_pattern")
READERS = {
    "table": Reader(table.read, UNKNOWN, options=("finding_columns",)),
    "folders": Reader(folders.read, ANONYMOUS, options=FOLDER_OPTIONS),
    "dicom": Reader(folders.read_dicom, options=FOLDER_OPTIONS),
    "nih": Reader(nih.read),
    "cohen": Reader(cohen.read, REPUBLISHER),
    "figure1": Reader(covidnet.read),
    "actualmed": Reader(covidnet.read),
    "hannover": Reader(hannover.read),
    "covidgr": Reader(covidgr.read),
    "bimcv": Reader(bimcv.read),
    "rsna": Reader(rsna.read, REPUBLISHER, site="nih"),
    "montgomery": Reader(nlm.read),
    "shenzhen": Reader(nlm.read),
    "kermany": Reader(kermany.read),
}

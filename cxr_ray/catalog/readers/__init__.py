"""A reader lists the images of one kind of source. To add one, write a module and list it below."""

from collections.abc import Callable
from typing import NamedTuple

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
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.study.settings import SourceSettings

# Of two labelled copies of an image, the one whose source has the higher priority is kept.
ANONYMOUS, REPUBLISHER, USER_TABLE, PUBLISHER = range(4)


class Reader(NamedTuple):
    read: Callable[[SourceSettings], list[ImageRecord]]
    priority: int = PUBLISHER
    site: str | None = None  # If another source's hospital took the images, that source's kind.
    options: tuple[str, ...] = ()  # the settings that only some readers take


USER_KINDS = ("table", "folders", "dicom")  # Each of the other kinds is one published data set.
ID_OPTIONS = ("patient_pattern", "no_patient_ids")
FOLDER_OPTIONS = ("label", *ID_OPTIONS)
READERS = {
    "table": Reader(
        table.read, USER_TABLE, options=("finding_columns", "columns", "attributes", *ID_OPTIONS)
    ),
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

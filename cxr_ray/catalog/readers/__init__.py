"""A reader lists the images of one kind of source. To add one, write a module and list it below."""

from collections.abc import Callable
from typing import NamedTuple

from cxr_ray.catalog.readers import (
    bimcv,
    brax,
    chexpert,
    cohen,
    covidgr,
    covidnet,
    covidx,
    folders,
    hannover,
    kermany,
    mimic,
    nih,
    nlm,
    padchest,
    rsna,
    siim,
    table,
    vindr,
)
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.catalog.source_listing import SourceListing
from cxr_ray.study.source_settings import SourceSettings

# Of two labelled copies of an image, the one whose source has the higher priority is kept.
ANONYMOUS, REPUBLISHER, USER_TABLE, PUBLISHER = range(4)


class Reader(NamedTuple):
    read: Callable[[SourceSettings], SourceListing | list[ImageRecord]]
    priority: int = PUBLISHER
    site: str | None = None  # If another source's hospital took the images, that source's kind.
    options: tuple[str, ...] = ()  # the settings that only some readers take
    reads_headers: bool = False  # DICOM headers add to what the reader says.
    has_true_dates: bool = True  # Some publishers shift each patient's dates to hide them.
    population: str | None = None  # who its patients are, if results will not generalise
    blank: str = "unknown"  # what a blank label means, unless the source says otherwise


USER_KINDS = ("table", "folders", "dicom")  # Each of the other kinds is one published data set.
LABEL_OPTIONS = ("blank", "uncertain")
PUBLISHED_OPTIONS = ("images", "attributes")  # for a published set with a table
USER_OPTIONS: tuple[str, ...] = (
    "label_table",
    "columns",
    "finding_columns",
    "attributes",
    *LABEL_OPTIONS,
)
USER_OPTIONS += ("patient_pattern", "no_patient_ids")
READERS = {
    "table": Reader(table.read, USER_TABLE, options=("images", *USER_OPTIONS), reads_headers=True),
    "folders": Reader(
        folders.read, ANONYMOUS, options=("label", *USER_OPTIONS), reads_headers=True
    ),
    "dicom": Reader(folders.read, options=("label", *USER_OPTIONS), reads_headers=True),
    "nih": Reader(nih.read, options=PUBLISHED_OPTIONS),
    "chexpert": Reader(
        chexpert.read, options=PUBLISHED_OPTIONS + LABEL_OPTIONS, blank=chexpert.LAYOUT.blank
    ),
    "mimic": Reader(
        mimic.read,
        options=PUBLISHED_OPTIONS + LABEL_OPTIONS,
        has_true_dates=False,
        blank=mimic.LABELS.blank,
    ),
    "brax": Reader(
        brax.read,
        options=PUBLISHED_OPTIONS + LABEL_OPTIONS,
        has_true_dates=False,
        blank=brax.LAYOUT.blank,
    ),
    "padchest": Reader(padchest.read, options=PUBLISHED_OPTIONS),
    "vindr": Reader(vindr.read, options=PUBLISHED_OPTIONS),
    "covidx": Reader(covidx.read, REPUBLISHER, options=("images",)),
    "siim": Reader(siim.read, REPUBLISHER, site="nih", options=("images",), reads_headers=True),
    "cohen": Reader(cohen.read, REPUBLISHER),
    "figure1": Reader(covidnet.read),
    "actualmed": Reader(covidnet.read),
    "hannover": Reader(hannover.read),
    "covidgr": Reader(covidgr.read),
    "bimcv": Reader(bimcv.read),
    "rsna": Reader(rsna.read, REPUBLISHER, site="nih", options=("images",), reads_headers=True),
    "montgomery": Reader(nlm.read),
    "shenzhen": Reader(nlm.read),
    "kermany": Reader(kermany.read, population="children aged 1 to 5 from one hospital"),
}

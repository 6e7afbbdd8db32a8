"""Adding what their DICOM headers say to a source's images."""

import pandas as pd

from cxr_ray.catalog import views
from cxr_ray.catalog.dicom_headers import may_be_dicom, read_all_dicom_tags, why_inferior, with_tags
from cxr_ray.catalog.files import DICOM_SUFFIXES
from cxr_ray.catalog.records import ImageRecord
from cxr_ray.catalog.source_listing import records_to_frame

# Beyond this many files, `check` opens only those whose patient or view the source leaves open.
MAX_HEADERS_FOR_A_QUICK_LOOK = 5000


def choose_headers(images: pd.DataFrame, quick: bool) -> tuple[pd.Series, int]:
    """Whether each file's header is to be read, and how many a `quick` look passes over."""
    could_tell = images["path"].map(may_be_dicom).astype(bool) & images["excluded"].isna()
    could_tell &= ~images["view"].isin(views.NOT_FRONTAL)
    if not quick or could_tell.sum() <= MAX_HEADERS_FOR_A_QUICK_LOOK:
        return could_tell, 0
    is_described = images["patient"].notna() & images["view"].isin(views.FRONTAL)
    return could_tell & ~is_described, int((could_tell & is_described).sum())


def add_headers(images: pd.DataFrame, to_read: pd.Series, only_dicom: bool = False) -> pd.DataFrame:
    """With `only_dicom`, files that are DICOM by neither content nor name are dropped."""
    rows = images.loc[to_read, list(ImageRecord._fields)]
    all_tags = read_all_dicom_tags(rows["path"])
    records = [
        with_tags(ImageRecord(*row), tags or {})
        for row, tags in zip(rows.to_numpy(), all_tags, strict=True)
    ]
    faults = [why_inferior(tags or {}) for tags in all_tags]
    has_better_images = any(
        tags and not fault and not record.excluded
        for record, tags, fault in zip(records, all_tags, faults, strict=True)
    )
    if has_better_images:
        records = [
            x._replace(excluded=x.excluded or fault)
            for x, fault in zip(records, faults, strict=True)
        ]
    images = images.copy()
    images.loc[rows.index, rows.columns] = records_to_frame(records).set_axis(rows.index)
    if only_dicom:
        is_other = pd.Series([tags is None for tags in all_tags], rows.index, dtype=bool)
        is_other &= ~rows["path"].str.lower().str.endswith(DICOM_SUFFIXES)
        images = images.drop(rows.index[is_other])
    return images

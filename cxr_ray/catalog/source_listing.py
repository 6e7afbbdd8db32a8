"""What a reader returns for a whole source."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from cxr_ray.catalog.columns import TableColumns
from cxr_ray.catalog.records import ImageRecord


class SourceListing(NamedTuple):
    images: pd.DataFrame  # the fields of `ImageRecord`, and any attributes
    tables: Sequence[TableColumns] = ()  # a user's tables, whose columns `check` accounts for
    notes: Sequence[str] = ()  # how the reader interpreted anything ambiguous


def records_to_frame(records: Iterable[ImageRecord]) -> pd.DataFrame:
    return pd.DataFrame(list(records), columns=ImageRecord._fields, dtype=object)


def with_all_fields(images: pd.DataFrame) -> pd.DataFrame:
    """Add the fields of `ImageRecord` that are absent, with their defaults."""
    for field, default in ImageRecord._field_defaults.items():
        if field not in images:
            images[field] = pd.Series([default] * len(images), images.index, dtype=object)
    return images.reset_index(drop=True)

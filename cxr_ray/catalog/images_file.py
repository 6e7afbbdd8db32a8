"""Converting the table of images to and from its form in `images.parquet`.

In memory, the column `labels` holds `Labels`. The file has three columns in its place: `labels` for
the positive findings, `ruled_out` for the negative ones, and `normal`. Each of the study's
attributes follows under its own name.
"""

from collections.abc import Iterable
from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cxr_ray.catalog.attributes import PREFIX, attribute_columns
from cxr_ray.catalog.findings import NORMAL, Labels, sort_findings
from cxr_ray.storage.hashing import hash_values

TEXT = pa.string()
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("image_id", "source", "site", "path", "patient", "group"), TEXT),
        "labels": pa.list_(TEXT),
        "ruled_out": pa.list_(TEXT),
        "normal": pa.bool_(),
        "view": TEXT,
        "age": pa.float64(),
        **dict.fromkeys(("sex", "severity", "given_role"), TEXT),
        **dict.fromkeys(("exam", "date", "hospital", "scanner"), TEXT),
        "box": pa.list_(pa.float32()),
        "inverted": pa.bool_(),
        **dict.fromkeys(("digest", "pixel_digest", "duplicate_of"), TEXT),
        "disputed": pa.list_(TEXT),
        "seen_by_weights": pa.bool_(),
        "excluded": TEXT,
    }
)


def images_to_arrow(images: pd.DataFrame) -> pa.Table:
    """A column that `images` does not have yet is null."""
    codes, distinct = pd.factorize(images["labels"].to_numpy())
    label_columns = {
        "labels": [sort_findings(labels.positive - {NORMAL}) for labels in distinct],
        "ruled_out": [sort_findings(labels.negative - {NORMAL}) for labels in distinct],
        "normal": [{1: True, 0: False}.get(labels.value(NORMAL)) for labels in distinct],
    }

    def column(field: pa.Field) -> pa.Array:
        if field.name in label_columns:
            return pa.array(label_columns[field.name], field.type).take(codes)
        if field.name in images:
            return pa.array(images[field.name].to_numpy(object), field.type, from_pandas=True)
        return pa.nulls(len(images), field.type)

    table = pa.table([column(field) for field in SCHEMA], schema=SCHEMA)
    for name, in_memory in attribute_columns(images).items():
        in_file = in_memory if name in SCHEMA.names else name
        table = table.append_column(in_file, column(pa.field(in_memory, TEXT)))
    return table


def images_from_arrow(table: pa.Table) -> pd.DataFrame:
    @cache
    def parse(joined_positive: str, joined_negative: str, normal: bool | None) -> Labels:
        positive = frozenset(joined_positive.split("|")) - {""}
        negative = frozenset(joined_negative.split("|")) - {""}
        if normal:
            return Labels(positive | {NORMAL}, negative)
        return Labels(positive, negative if normal is None else negative | {NORMAL})

    label_columns = ["labels", "ruled_out", "normal"]
    for field in SCHEMA:  # A file from an earlier release lacks the later columns.
        if field.name not in table.column_names:
            table = table.append_column(field, pa.nulls(len(table), field.type))
    attributes = {
        x: PREFIX + x.removeprefix(PREFIX) for x in table.column_names if x not in SCHEMA.names
    }
    images = table.drop_columns(label_columns).to_pandas().rename(columns=attributes)
    images["labels"] = list(map(parse, *(_values(table[name]) for name in label_columns)))
    return images


def hash_columns(table: pa.Table, names: Iterable[str]) -> str:
    """A hash of the values. A hash of the file would change with PyArrow's version."""
    return hash_values(*(_values(table[name]) for name in names))


def _values(column: pa.ChunkedArray) -> list[object]:
    """Lists are joined with `|`, which is much faster than making a Python list for each row."""
    return (pc.binary_join(column, "|") if pa.types.is_list(column.type) else column).to_pylist()

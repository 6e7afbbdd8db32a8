"""The table of images as it stands in `images.parquet`."""

from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cxr_ray.catalog.findings import NORMAL, Findings, in_order

TEXT = pa.string()
SCHEMA = pa.schema(
    {
        "image_id": TEXT,
        "source": TEXT,
        "site": TEXT,
        "path": TEXT,
        "patient": TEXT,
        "group": TEXT,
        "labels": pa.list_(TEXT),
        "ruled_out": pa.list_(TEXT),
        "normal": pa.bool_(),
        "view": TEXT,
        "age": pa.float64(),
        "sex": TEXT,
        "severity": TEXT,
        "given_role": TEXT,
        "box": pa.list_(pa.float32()),
        "inverted": pa.bool_(),
        "digest": TEXT,
        "duplicate_of": TEXT,
        "disputed": pa.list_(TEXT),
        "excluded": TEXT,
    }
)


def to_table(images: pd.DataFrame) -> pa.Table:
    """A column that `images` does not have yet is null."""
    codes, distinct = pd.factorize(images["findings"].to_numpy())
    of_findings = {
        "labels": [in_order(known.present - {NORMAL}) for known in distinct],
        "ruled_out": [in_order(known.absent - {NORMAL}) for known in distinct],
        "normal": [(None, False, True)[known.label(NORMAL) + 1] for known in distinct],
    }

    def column(field: pa.Field) -> pa.Array:
        if field.name in of_findings:
            return pa.array(of_findings[field.name], field.type).take(codes)
        if field.name in images:
            return pa.array(images[field.name].to_numpy(object), field.type, from_pandas=True)
        return pa.nulls(len(images), field.type)

    return pa.table([column(field) for field in SCHEMA], schema=SCHEMA)


def from_table(table: pa.Table) -> pd.DataFrame:
    @cache
    def parse(labels: str, ruled_out: str, normal: bool | None) -> Findings:
        present, absent = (frozenset(text.split("|")) - {""} for text in (labels, ruled_out))
        if normal is None:
            return Findings(present, absent)
        return (
            Findings(present | {NORMAL}, absent) if normal else Findings(present, absent | {NORMAL})
        )

    joined = [pc.binary_join(table[name], "|").to_pylist() for name in ("labels", "ruled_out")]
    images = table.drop_columns(["labels", "ruled_out", "normal"]).to_pandas()
    images["findings"] = list(map(parse, *joined, table["normal"].to_pylist()))
    return images

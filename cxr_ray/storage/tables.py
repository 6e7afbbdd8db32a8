"""Tables and arrays as the bytes of a file, and CSV files at a path that the user names."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import absolute, as_path, is_remote

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MAX_HEADER_BYTES = 100_000


def to_parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd")
    return file.getvalue()


def from_parquet(data: bytes, columns: list[str] | None = None, **options: object) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data), **options).read(columns)


def to_npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def from_npy(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data))


def to_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    columns = [pa.array(values, from_pandas=True).to_pylist() for _, values in table.items()]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in [table.columns, *zip(*columns, strict=True)]:
        writer.writerow(f"'{cell}" if _is_formula(cell) else cell for cell in row)
    return text.getvalue().encode()


def require_replaceable_csv(out: str, last_columns: Sequence[str]) -> None:
    """Check `--out` before any work is done.

    An existing file may be replaced only if it is empty or an earlier result, whose header ends in
    `last_columns`.
    """
    path = as_path(absolute(out))
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"--out {out}: the table is written as CSV, so end its name in .csv")
    try:
        Folder(str(path.parent)).create()
        is_writable = is_remote(path) or os.access(path if path.exists() else path.parent, os.W_OK)
        if path.is_dir() or not is_writable:
            raise InputError(f"--out {out} must be a file that can be written")
        if path.is_file():
            with path.open("rb") as file:
                header = file.readline(MAX_HEADER_BYTES).strip()
            if header and not header.endswith(",".join(last_columns).encode()):
                raise InputError(f"{out} exists and is not an earlier result; give another --out")
    except OSError as error:
        raise InputError(f"--out {out}: {os_error_text(error)}") from None


def write_csv(out: str, table: pd.DataFrame) -> None:
    path = as_path(os.path.expanduser(out))
    if isinstance(path, Path):
        path.write_bytes(to_csv(table))  # In place, since it may be a link or a pipe.
    else:
        Folder(str(path.parent)).write(path.name, to_csv(table))


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith(FORMULA_STARTS)

"""A table at a path that the user names."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cxr_ray.errors import InputError
from cxr_ray.study.storage import csv_bytes

HEADER_LIMIT = 100_000


def require_replaceable(out: Path, last_columns: Sequence[str]) -> None:
    """Before the work. An earlier table of this kind may be replaced, but never one of labels."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK):
            raise InputError(f"--out {out} must be a file that can be written")
        if out.is_file():
            with out.open("rb") as file:
                header = file.readline(HEADER_LIMIT).strip()
            if header and not header.endswith(",".join(last_columns).encode()):
                raise InputError(f"{out} holds something else; give another --out")
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}") from None


def write_export(out: Path, table: pd.DataFrame) -> None:
    """Two columns may share a name, as a class called `error` would."""
    columns = [pa.array(values, from_pandas=True) for _, values in table.items()]
    out.write_bytes(csv_bytes(pa.table(columns, list(table))))

"""`cxr-ray predict`: the table as a file, and what its reader must know."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from cxr_ray.errors import InputError
from cxr_ray.prediction.model import EXTRA_COLUMNS, load_model
from cxr_ray.report.terminal import Terminal
from cxr_ray.study.storage import csv_bytes

HEADER_LIMIT = 100_000


def predict(
    run: Path, paths: Sequence[str], out: Path, heat_maps: Path | None, address: str | None
) -> None:
    model = load_model(run)
    _require_writable(out)
    table = model.predict(paths, heat_maps=heat_maps, address=address, quiet=False)
    columns = [values for _, values in table.items()]  # by place: a class may be called `error`
    files, unlike, errors = columns[0], columns[-2].dropna(), columns[-1].dropna()
    first = f"{files[errors.index[0]]}: {errors.iloc[0]}" if len(errors) else ""
    if len(errors) == len(table):
        raise InputError(first if len(table) == 1 else f"no file can be read. The first is {first}")
    out.write_bytes(
        csv_bytes(pa.table([pa.array(c, from_pandas=True) for c in columns], list(table)))
    )
    Terminal().say(
        *model.cautions,
        f"{len(unlike):,} of {len(table):,} images are unlike the training data, so their "
        "probabilities mean little; see the column `unlike_training`." * bool(len(unlike)),
        f"{len(errors):,} files cannot be read, and have only an `error`. The first is {first}."
        * bool(first),
        f"Predictions, for research and not for diagnosis: {out}",
    )


def _require_writable(out: Path) -> None:
    """Before the work. Earlier predictions may be replaced, but never a table of labels."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK):
            raise InputError(f"--out {out} must be a file that can be written")
        if out.is_file():
            with out.open("rb") as file:
                header = file.readline(HEADER_LIMIT).strip()
            if header and not header.endswith(",".join(EXTRA_COLUMNS).encode()):
                raise InputError(
                    f"{out} holds something other than predictions; give another --out"
                )
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}") from None

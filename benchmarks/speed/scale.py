"""A whole study of 112,120 phantoms and of a tenth of them, each from an empty store.

    python -m benchmarks.speed.phantom_nih Data_Entry_2017_v2020.csv PHANTOMS
    python -m benchmarks.speed.scale PHANTOMS OUT

A tiny network stands in for DenseNet, so this measures everything but the arithmetic.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

STUDY = Path(__file__).with_name("scale.yaml")


def measure(table: Path, out: Path) -> pd.Series:
    settings = ["--set", f"sources.nih.path={table}", "--set", f"store={out}-store"]
    code = "import atexit, resource, sys; from cxr_ray.cli import main; "
    code += "atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)); "
    command = [sys.executable, "-c", code + "main()", "run", STUDY, "--out", out, *settings]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    images = pd.read_parquet(out / "images.parquet")
    stages = pd.read_csv(out / "timings.csv").set_index("stage")["seconds"]
    runs = [json.loads(path.read_bytes()) for path in out.glob(".cxr-ray/runs/*.json")]
    busy = sum(run["worked"][1] - run["worked"][0] for run in runs)
    training = stages[f"Training {len(runs)} runs"]
    stems = images["image_id"].map(lambda name: Path(name).stem)
    is_planted = stems.isin((table.parent / "copies.txt").read_text().split())
    is_paired = images["duplicate_of"].notna() | images["image_id"].isin(images["duplicate_of"])
    figures = {
        "All, s": stages.sum(),
        "Images": len(images),
        "Left out": images["excluded"].count(),
        "Planted copies": is_planted.sum(),
        "Planted copies found": (is_planted & is_paired).sum(),
        "Per image, ms": 1000 * stages.sum() / len(images),
        "Driver, GB": int(printed.split()[-1]) / 1e6,
        "A run, s": busy / len(runs),
        "Workers busy, %": 100 * busy / training / len(os.sched_getaffinity(0)),
    }
    return pd.concat([stages, pd.Series(figures)])


def main(phantoms: Path, out: Path) -> None:
    whole = next(phantoms.glob("Data_Entry*.csv"))
    lines, tenth = whole.read_text().splitlines(keepends=True), phantoms / "tenth.csv"
    tenth.write_text("".join(lines[: 1 + len(lines) // 10]))
    columns = {}
    for name, table in (("tenth", tenth), ("whole", whole)):
        columns[name] = measure(table, out / name)
        print(pd.DataFrame(columns).round(2).to_csv(), flush=True)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))

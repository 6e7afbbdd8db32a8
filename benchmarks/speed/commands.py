"""Every command on few and on many phantoms, from an empty store.

    python -m benchmarks.speed.commands PHANTOMS runs/commands

PHANTOMS is from `benchmarks.speed.phantom_nih`. As in `benchmarks.speed.scale`, a tiny network
stands in for DenseNet, so that each time is what cxr-ray adds to the arithmetic.
"""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.speed.against_baselines import command
from benchmarks.speed.scale import STUDY

SIZES = (500, 10_000)
SEARCH = "tune={trials: 20, finalists: 0, space: {select.budget: {low: 10, high: 1000}}}"


def times(phantoms: Path, work: Path, size: int) -> dict[str, float]:
    """`evaluate` meets a fifth as many images, of other patients."""
    header, *rows = next(phantoms.glob("Data_Entry*.csv")).read_text().splitlines(keepends=True)

    def study(name: str, part: list[str]) -> list[object]:
        (table := phantoms / f"{name}-{size}.csv").write_text(header + "".join(part))
        settings = (f"sources.nih.path={table}", f"store={work}/store", "split.repeats=1")
        return [STUDY, *(word for setting in settings for word in ("--set", setting))]

    own, other, run = study("first", rows[:size]), study("last", rows[-size // 5 :]), work / "run"
    lines = {
        "init": ["init", work / "varpedis"],
        "check": ["check", *own],
        "prepare": ["prepare", *own, "--out", run],
        "select, after that": ["select", *own, "--out", run],
        "run, after that": ["run", *own, "--out", run],
        "run, when finished": ["run", *own, "--out", run],
        "tune": ["tune", *own, "--set", SEARCH, "--out", work / "search"],
        "compare": ["compare", run, run],
        "evaluate": ["evaluate", run, *other, "--out", work / "other"],
        "export": ["export", run, "--out", work / "export"],
    }
    took = {name: command(*line) for name, line in lines.items()}
    files = pd.read_parquet(run / "images.parquet")["path"]
    return took | {"predict": command("predict", run, *files, "--out", work / "scores.csv")}


def main(phantoms: Path, work: Path) -> None:
    columns = {}
    for size in SIZES:
        columns[size] = times(phantoms, work / str(size), size)
        print(pd.DataFrame(columns).round(1).to_csv(), flush=True)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))

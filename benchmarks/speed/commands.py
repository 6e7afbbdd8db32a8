"""Every command on few and on many phantoms, from the shell, from Python and as a Ray job.

    python -m benchmarks.speed.commands PHANTOMS runs/commands --out results/commands.csv

PHANTOMS is from `benchmarks.speed.phantom_nih`. As in `benchmarks.speed.scale`, a tiny network
stands in for DenseNet, so that each time is what cxr-ray adds to the arithmetic. The interfaces
share one store, which the first `prepare` fills, and each gives `evaluate` new patients.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import cxr_ray
from benchmarks.speed.prices import seconds
from benchmarks.speed.scale import STUDY
from tests.servers import RAY, RayNodes

SIZES = (500, 50_000)
INTERFACES = ("shell", "python", "job")
COLUMNS = ["images", "interface", "command", "seconds"]
SEARCH = "tune={trials: 20, finalists: 0, space: {select.budget: {low: 10, high: 1000}}}"


class Step(NamedTuple):
    name: str
    words: list[object]  # after `cxr-ray`
    in_python: Callable[[], object] | None = None
    uses_the_cluster: bool = True


def link_images(phantoms: Path, rows: pd.DataFrame, folder: Path) -> Path:
    (folder / "images").mkdir(parents=True)
    rows.to_csv(folder / "Data_Entry_2017.csv", index=False)
    for name in rows["Image Index"].str.replace(".png", ".jpg"):
        (folder / "images" / name).hardlink_to(phantoms / "images" / name)
    return folder


def write_scores(run: Path, file: Path) -> None:
    """Random scores for the run's images, as a vendor's model might give them."""
    paths = pd.read_parquet(run / "images.parquet")["path"]
    scores_N = np.random.default_rng(0).random(len(paths))
    pd.DataFrame({"path": paths, "Effusion": scores_N}).to_csv(file, index=False)


def steps(own: Path, other: Path, work: Path) -> Iterator[Step]:
    """Each step may use what the earlier ones have made."""

    def study_step(name: str, verb: str, out: str, *first: Path, images=own, change=()) -> Step:
        settings = [
            f"sources.nih.path={images}",
            f"store={work.parent}/store",
            "split.repeats=1",
            *change,
        ]
        options = [word for setting in settings for word in ("--set", setting)]
        until = {"until": verb} if verb in ("prepare", "select") else {}
        function = cxr_ray.run if until else getattr(cxr_ray, verb)
        return Step(
            name,
            [verb, *first, STUDY, "--out", work / out, *options],
            lambda: function(*first, STUDY, work / out, overrides=settings, quiet=True, **until),
        )

    run, scores = work / "run", work / "scores.csv"
    yield Step("init", ["init", own], uses_the_cluster=False)
    check = ["check", STUDY, "--set", f"sources.nih.path={own}"]
    yield Step("check", check, uses_the_cluster=False)
    if not (work.parent / "store").exists():
        yield study_step("prepare, with an empty store", "prepare", "first")
    yield study_step("prepare, with a filled store", "prepare", "run")
    yield study_step("select, after that", "select", "run")
    yield study_step("run, after that", "run", "run")
    yield study_step("run, when finished", "run", "run")
    yield Step("status", ["status", run], uses_the_cluster=False)
    yield study_step("tune", "tune", "search", change=[SEARCH])
    yield study_step("curve", "curve", "curve", change=["task.classes=[Effusion]", "split.folds=2"])
    write_scores(run, scores)
    yield study_step("score", "score", "scored", scores)
    yield study_step("evaluate", "evaluate", "other", run, images=other)
    yield Step(
        "compare", ["compare", run, run], lambda: cxr_ray.compare([run, run], quiet=True), False
    )
    yield Step(
        "predict",
        ["predict", run, own / "images", "--out", work / "predictions.csv"],
        lambda: cxr_ray.load_model(run).predict(own / "images"),
    )
    yield Step(
        "export",
        ["export", run, "--out", work / "export"],
        lambda: cxr_ray.export(run, work / "export", quiet=True),
        uses_the_cluster=False,
    )


@contextmanager
def command_runner(as_jobs: bool, work: Path) -> Iterator[Callable[[list[object]], None]]:
    """Jobs go to a running cluster on this machine, which has a node for each core."""
    prefix, environment = [sys.executable, "-m", "cxr_ray"], dict(os.environ)

    def run(words: list[object]) -> None:
        line = [*prefix, *map(str, words)]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL, env=environment, cwd=work)

    if not as_jobs:
        yield run
        return
    with closing(RayNodes()) as nodes:
        for _ in os.sched_getaffinity(0):
            nodes.add()
        address = f"http://127.0.0.1:{nodes.dashboard}"
        prefix[:0] = [RAY, "job", "submit", "--address", address, "--"]
        environment |= nodes.environment
        yield run


def time_steps(own: Path, other: Path, work: Path, interface: str) -> Iterator[tuple[str, float]]:
    work.mkdir()
    with command_runner(interface == "job", work) as run_command:
        for step in steps(own, other, work):
            if interface == "python":
                if step.in_python:
                    yield step.name, seconds(step.in_python)
            elif interface == "shell" or step.uses_the_cluster:
                yield step.name, seconds(lambda words=step.words: run_command(words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phantoms", type=lambda text: Path(text).absolute())
    parser.add_argument("work", type=lambda text: Path(text).absolute())
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    given = parser.parse_args()
    table = pd.read_csv(next(given.phantoms.glob("Data_Entry*.csv")))
    rows = []
    for size in given.sizes:
        work = given.work / str(size)
        own = link_images(given.phantoms, table[:size], work / "own")
        count = max(100, size // 15)
        for number, interface in enumerate(given.interfaces):
            others = table[-(number + 1) * count :][:count]
            other = link_images(given.phantoms, others, work / f"other-{interface}")
            for name, took in time_steps(own, other, work / interface, interface):
                rows.append([size, interface, name, round(took, 1)])
                print(*rows[-1], flush=True)
                pd.DataFrame(rows, columns=COLUMNS).to_csv(given.out, index=False)


if __name__ == "__main__":
    main()

"""CoVScreen's experiments from jobs/, scaled down for two cores, as one table.

    python -m benchmarks.papers.covscreen DATA runs/covscreen results/covscreen.csv

DATA holds nih/, cohen/, hannover/ and kermany/. Finished studies are not run again.
"""

import sys
from pathlib import Path

import pandas as pd

import cxr_ray
from cxr_ray.report.tables import fold_table
from cxr_ray.study.study_file import load_study

JOBS = Path(__file__).parents[2] / "jobs"
EXPERIMENTS = (
    "adult-normals",
    "paediatric-normals",
    "age",
    "brixia-low",
    "brixia-middle",
    "brixia-high",
    "three-class",
    "four-class",
    "binary",
)
# About a hundredth of the paper's steps, so a hundred times its rate.
SCALED = ["train.size=96", "train.epochs=3", "train.learning_rate=1e-4", "task.most_per_class=200"]
SCALED += ["split.folds=3", "report.images=false"]


def main(data: str, runs: str, table: str) -> None:
    folds = {}
    for name in EXPERIMENTS:
        job, out = JOBS / f"covscreen-{name}.yaml", Path(runs, name)
        places = [
            f"sources.{source}.{setting}"
            for source in load_study(job).sources
            for setting in (f"path={data}/{source}", "partial=true")
        ]
        cxr_ray.run(job, out, overrides=places + SCALED)
        folds[name] = fold_table(pd.read_csv(out / "fold_metrics.csv"))
    pd.concat(folds, names=["experiment", "run"]).to_csv(table)


if __name__ == "__main__":
    main(*sys.argv[1:])

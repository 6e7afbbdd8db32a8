"""Other losses beside cross-entropy, on the findings rarest in all of NIH, and the rest.

python -m benchmarks.papers.losses DATA/nih runs/losses
"""

import sys
from pathlib import Path

import pandas as pd

import cxr_ray
from cxr_ray.catalog.findings import NIH_FINDINGS

RARE_CLASSES = 5
LOSSES = (None, "focal", "asymmetric")


def main(nih: Path, runs: Path) -> None:
    results = []
    for loss in LOSSES:
        study = {
            "sources": {"nih": {"path": nih, "partial": True}},
            "split": {"folds": 3},
            "train": {"size": 128, "epochs": 3, "seeds": 2, "with_probe": False, "loss": loss},
            "audit": {"enabled": False},
            "report": {"images": False},
        }
        results.append(cxr_ray.run(study, runs / (loss or "cross-entropy"), quiet=True))
    positives = results[0].tables["images"]["labels"].explode().value_counts()[list(NIH_FINDINGS)]
    rare = positives.nsmallest(RARE_CLASSES)
    print(rare.to_string())
    for classes in (list(rare.index), list(positives.drop(rare.index).index)):
        table = cxr_ray.compare([x.folder for x in results], classes=classes, quiet=True)
        table = table.query("`class` == 'mean'")[["auroc", "difference", "ci_low", "ci_high"]]
        for metric in ("average_precision", "calibration_intercept"):
            by_class = (x.metrics.set_index(["metric", "class"])["mean"][metric] for x in results)
            table[metric] = [values[classes].mean() for values in by_class]
        print(classes, pd.DataFrame(table).set_axis(LOSSES).round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))

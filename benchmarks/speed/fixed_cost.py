"""What a study costs when there is almost nothing to compute: a tiny network on a few phantoms.

python -m benchmarks.speed.fixed_cost runs/fixed-cost
"""

import sys
from pathlib import Path
from statistics import median

import yaml

from benchmarks.speed.against_baselines import command
from cxr_ray.demo.study import phantom_files

PATIENTS = 30
REPEATS = 3
STUDY = {
    "sources": {"phantoms": {"kind": "table", "path": "labels.csv"}},
    "network": {"architecture": "tiny", "weights": "random"},
    "split": {"folds": 2},
    "train": {"size": 32, "epochs": 1},
}
WITHOUT_EXTRAS = ["audit.enabled=false", "report.images=false"]
VARIANTS = {
    "fine-tuning": [],
    "fine-tuning, without the audit and the cases": WITHOUT_EXTRAS,
    "probe": ["train.recipe=probe"],
    "probe, without the audit and the cases": ["train.recipe=probe", *WITHOUT_EXTRAS],
}


def main(work: Path) -> None:
    for name, data in phantom_files(PATIENTS).items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(data)
    (work / "study.yaml").write_text(yaml.safe_dump(STUDY))
    for number, (name, changes) in enumerate(VARIANTS.items()):
        times = []
        for repeat in range(REPEATS):
            out = work / f"run-{number}-{repeat}"
            options = [word for x in (f"store={out}-store", *changes) for word in ("--set", x)]
            times.append(command("run", work / "study.yaml", "--out", out, *options))
        print(f"{name}: {median(times):.1f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

"""Selection on NIH with fine-tuning: whether the probe ranks alike, and VarPEDIS against chance.

    python -m benchmarks.papers.selection_finetuned DATA/nih runs/selection-finetuned

The patients set aside are those of `benchmarks.papers.selection`.
"""

import sys
from pathlib import Path

from scipy.stats import spearmanr

import cxr_ray
from benchmarks.papers.selection import HOLDOUT, MIX_BUDGET, SEEDS

SPACE = {
    "select.method": ["random", "varpedis", "kcenter", "herding"],
    "select.budget": [5, 10, 25],
}


def main(nih: str, runs: str) -> None:
    study = {
        "sources": {"nih": {"path": nih, "partial": True}},
        "prepare": {"size": 224},
        "select": {"method": "random", "budget": MIX_BUDGET},
        "train": {"size": 96, "epochs": 4, "batch_size": 16, "with_probe": False},
        "report": {"images": False},
        "tune": {"search": "grid", "finalists": 12, "holdout": HOLDOUT, "space": SPACE},
    }
    search = cxr_ray.tune(study, Path(runs, "search"))
    figures = search.trials[["probe_auroc", "finetune_auroc"]]
    within = figures - figures.groupby(search.trials["select.budget"]).transform("mean")
    print(search.trials.to_string())
    print("Rank correlation:", spearmanr(figures), "and at equal budgets:", spearmanr(within))

    folders = {name: Path(runs, name) for name in ("random", "varpedis")}
    for name, folder in folders.items():
        settings = [f"select.method={name}", f"select.budget={MIX_BUDGET}", "split.kind=rest"]
        cxr_ray.run(
            search.folder / "best.yaml", folder, overrides=[*settings, f"split.repeats={SEEDS}"]
        )
    cxr_ray.compare(list(folders.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])

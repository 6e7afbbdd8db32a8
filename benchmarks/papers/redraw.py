"""Fixed and redrawn selections beside all the images, when each gets the same number of steps.

    python -m benchmarks.papers.redraw DATA/nih runs/redraw results/redraw.csv

It is run on the NIH sample as it is, and on a part of it with NIH's real share of normal images.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import cxr_ray
from benchmarks.speed.nih import Nih

SHARE_OF_NORMALS_IN_NIH = 0.54
EPOCHS_ON_ALL = 2
EPOCHS_ON_A_SELECTION = 6
REPEATS = 2
SELECTIONS = {
    "varpedis": {"method": "varpedis"},
    "varpedis-redrawn": {"method": "varpedis", "redraw": True},
    "random": {"method": "random"},
    "random-redrawn": {"method": "random", "redraw": True},
}


def label_tables(folder: Path) -> dict[str, pd.DataFrame]:
    nih = Nih.read(folder)
    listed = pd.read_csv(next(folder.glob("Data_Entry*.csv")), index_col=0).iloc[:, 0]
    labels = listed.set_axis(listed.index.str.removesuffix(".png"))
    table = pd.DataFrame({"path": nih.paths_N, "patient": nih.patients_N})
    table["labels"] = labels[[path.stem for path in nih.paths_N]].to_numpy()
    is_normal = table["labels"] == "No Finding"
    count = round(is_normal.sum() * (1 / SHARE_OF_NORMALS_IN_NIH - 1))
    diseased = table[~is_normal].sample(count, random_state=0)
    return {"sample": table, "real-imbalance": pd.concat([table[is_normal], diseased])}


def budget_for_equal_steps(run: Path) -> int:
    """The budget per class at which a selection has the right share of the training images."""
    splits = pd.read_parquet(run / "splits.parquet").query("repeat == 0 & fold == 0 & selected")
    labels = pd.read_parquet(run / "images.parquet").set_index("image_id")["labels"]
    sizes = labels.explode().value_counts()
    rarest = labels[splits["image_id"]].map(lambda names: min(names, key=sizes.get, default=""))
    counts = rarest.value_counts().to_numpy()
    wanted = len(splits) * EPOCHS_ON_ALL / EPOCHS_ON_A_SELECTION
    return min(range(1, len(splits)), key=lambda n: abs(np.minimum(counts, n).sum() - wanted))


def compare_selections(table: Path, runs: Path) -> pd.DataFrame:
    study = {
        "sources": {"nih": {"kind": "table", "path": str(table)}},
        "split": {"folds": 3, "repeats": REPEATS},
        "train": {"size": 96, "epochs": EPOCHS_ON_ALL, "with_probe": False},
        "audit": {"enabled": False},
        "report": {"images": False},
    }
    folders = [cxr_ray.run(study, runs / "all", quiet=True).folder]
    budget = budget_for_equal_steps(runs / "all")
    study["train"]["epochs"] = EPOCHS_ON_A_SELECTION
    for name, select in SELECTIONS.items():
        selecting = study | {"select": select | {"budget": budget}}
        folders.append(cxr_ray.run(selecting, runs / name, quiet=True).folder)
    results = cxr_ray.compare(folders, quiet=True).query("`class` == 'mean'")
    results = results[["auroc", "difference", "ci_low", "ci_high"]].set_axis(["all", *SELECTIONS])
    splits = [pd.read_parquet(folder / "splits.parquet") for folder in folders]
    results["images"] = [table["selected"].sum() / (3 * REPEATS) for table in splits]
    results["epochs"] = [EPOCHS_ON_ALL] + [EPOCHS_ON_A_SELECTION] * len(SELECTIONS)
    return results


def main(nih: Path, runs: Path, out: Path) -> None:
    runs.mkdir(parents=True, exist_ok=True)
    results = {}
    for name, table in label_tables(nih).items():
        table.to_csv(runs / f"{name}.csv", index=False)
        results[name] = compare_selections(runs / f"{name}.csv", runs / name)
        pd.concat(results, names=["data", "selection"]).round(4).to_csv(out)
        print(name, results[name].round(4).to_string(), flush=True)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))

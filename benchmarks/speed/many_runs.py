"""Fine-tuning 5 folds × 2 seeds, beside the tuned baseline at the same size on the same folds.

    python -m benchmarks.speed.many_runs NIH_FOLDER --work runs/many --out results/many-runs.csv

Ours is the whole command from an empty store, and has no probe. The baseline shares nothing between
its trainings, so it runs one seed, and that time is doubled. An AUROC is the mean over the runs.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.against_baselines import HERE, run_study
from benchmarks.speed.baselines import Tuned, arguments, train_fold, weight_file
from benchmarks.speed.nih import Nih

FOLDS = 5
SEEDS = 2
SIZE = 128
STUDY = [f"split.folds={FOLDS}", f"train.seeds={SEEDS}", f"train.size={SIZE}"]
STUDY += ["train.with_probe=false"]
OURS = {
    "two stages shared": ["train.frozen_stages=2", "train.epochs=3"],
    "three stages shared": ["train.frozen_stages=3", "train.epochs=4"],
}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tuned-epochs", type=int, default=3)
    given = parser.parse_args()
    rows = []

    def record(name: str, seconds: float, auroc: float) -> None:
        rows.append({"name": name, "seconds": seconds, "auroc": auroc})
        pd.DataFrame(rows).round(4).to_csv(given.out, index=False)
        print(rows[-1], flush=True)

    for name, changes in OURS.items():
        out = given.work / name.replace(" ", "-")
        seconds = run_study(HERE / "best.yaml", given.nih, out, *STUDY, *changes)
        metrics = pd.read_csv(out / "metrics.csv").set_index(["class", "metric"])["mean"]
        record(name, seconds, metrics["mean", "auroc"])

    nih = Nih.read(given.nih)
    splits = pd.read_parquet(out / "splits.parquet")
    splits["image"] = splits["image_id"].map(lambda name: Path(name).stem)
    roles = splits.pivot(index="image", columns="fold", values="role")
    nih = nih._replace(roles_FN=roles.loc[[path.stem for path in nih.paths_N]].to_numpy(str).T)
    started = time.perf_counter()
    tuned = Tuned(nih, weight_file(given.weights), SIZE, given.tuned_epochs)
    loaded = time.perf_counter()
    aurocs = []
    for fold in range(FOLDS):
        scores_NC = np.zeros(nih.labels_NC.shape)
        scores_NC[nih.rows(fold, "test")] = train_fold(tuned, fold)["logits"]
        aurocs.append(nih.auroc(scores_NC, nih.rows(fold, "test")))
    seconds = loaded - started + SEEDS * (time.perf_counter() - loaded)
    record(f"tuned, {given.tuned_epochs} epochs", seconds, np.mean(aurocs))


if __name__ == "__main__":
    main()

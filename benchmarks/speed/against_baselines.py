"""cxr-ray beside the baselines on this machine's cores, from files and an empty store.

    python -m benchmarks.speed.against_baselines NIH_FOLDER --work runs/speed \\
        --out results/speed.csv

Plain's predictions and epochs are kept in results/baselines/, and its time is those epochs at the
rates that this command measures. All the others really run.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.baselines import arguments, kept_plain, pooled, weight_file
from benchmarks.speed.nih import Nih
from benchmarks.speed.prices import plain_price, seconds
from benchmarks.speed.tuned_grid import run_tuned
from benchmarks.speed.usual_probe import usual_probe
from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.study.study_file import load_study

HERE = Path(__file__).parent
SAMPLE = 192
REPLICATES = 3
USUAL_PROBES = {
    "usual-densenet": ("densenet121.tv_in1k", 224),
    "usual-mobilenet": ("mobilenetv4_conv_small.e2400_r224_in1k", 224),
}


def command(*words: object) -> float:
    line = [sys.executable, "-m", "cxr_ray", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))


def run_study(file: Path, images: Path, out: Path, *changes: str) -> float:
    """The seconds of the whole command."""
    settings = [f"sources.nih.path={images}", f"store={out}-store", *changes]
    options = [word for setting in settings for word in ("--set", setting)]
    return command("run", file, "--out", out, "--update", *options)


def ours(file: Path, nih: Nih, images: Path, out: Path) -> tuple[float, list[np.ndarray]]:
    """The time of one study, and its scores in three replicates that differ in their seeds."""
    if out.exists():
        sys.exit(f"{out} exists, and its time would not be that of a cold start")
    took = run_study(file, images, out)
    study = load_study(file)
    seeds = study.train.seeds
    if study.recipe.phases:  # A probe has nothing random in it, and so needs no replicates.
        run_study(file, images, out, f"train.seeds={REPLICATES * seeds}")
    table = pd.read_parquet(out / "predictions.parquet")
    table["image"] = table["image_id"].map(lambda name: Path(name).stem)
    replicates = []
    for _, rows in table.groupby(table["seed"] // seeds):
        # A fold's seeds answer together, by the mean of their probabilities, as in `predict`.
        by_image = rows.pivot_table(["fold", "score"], "image", "class")
        by_image = by_image.loc[[path.stem for path in nih.paths_N]]
        if (by_image["fold"].iloc[:, 0] != (nih.roles_FN == "test").argmax(axis=0)).any():
            sys.exit("these are not the folds of results/baselines/folds.csv")
        replicates.append(by_image["score"].sort_index(axis=1).to_numpy())
    return took, replicates


def aurocs(nih: Nih, scores_NC: np.ndarray) -> np.ndarray:
    """By draws of the patients, which are the same for any scores."""
    rows_N, groups_N = np.arange(len(scores_NC)), pd.factorize(nih.patients_N)[0]
    runs = [Predictions.without_decisions(RunId(0, 0, 0), rows_N, nih.labels_NC, scores_NC)]
    draws = BootstrapSamples.draw(runs, groups_N)
    findings = (ClassPredictions(runs, column, draws) for column in range(scores_NC.shape[1]))
    return np.nanmean([finding.auroc(0 * rows_N) for finding in findings], axis=0)


def best_tuned(grid: Path, auroc_to_reach: float) -> tuple[int, int]:
    table = pd.read_csv(grid)
    best = table[table["auroc"] >= auroc_to_reach].sort_values("seconds").iloc[0]
    return int(best["size"]), int(best["epochs"])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tuned-grid", type=Path, default=HERE.parents[1] / "results/tuned.csv")
    given = parser.parse_args()
    nih, weights = Nih.read(given.nih), weight_file(given.weights)
    plain_NC = pooled(nih, kept_plain(nih, weights))
    plain_seconds = plain_price(nih, weights, SAMPLE)
    plain_1D = aurocs(nih, plain_NC)
    odd_patients = np.flatnonzero(nih.patients_N % 2)
    rows = []

    def record(name: str, took: float, replicates: list[np.ndarray]) -> None:
        gain_1D = np.mean([aurocs(nih, scores_NC) for scores_NC in replicates], axis=0) - plain_1D
        each = [nih.auroc(scores_NC) for scores_NC in replicates]
        gain = Estimate.from_samples(gain_1D)
        row = {"name": name, "seconds": took, "over_plain": plain_seconds / took}
        row |= {"auroc": np.mean(each), "lowest": min(each), "highest": max(each)}
        row |= {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
        row["by_fold"] = np.mean([nih.auroc_by_fold(scores_NC) for scores_NC in replicates])
        row["odd"] = np.mean([nih.auroc(scores_NC, odd_patients) for scores_NC in replicates])
        rows.append(row)
        pd.DataFrame(rows).round(4).to_csv(given.out, index=False)
        print(pd.DataFrame([row]).round(4).to_string(index=False), flush=True)

    record("plain", plain_seconds, [plain_NC])
    record("soonest", *ours(HERE / "soonest.yaml", nih, given.nih, given.work / "soonest"))
    for name, (architecture, size) in USUAL_PROBES.items():
        started = time.perf_counter()
        scores_NC = usual_probe(nih, architecture, size)
        record(name, time.perf_counter() - started, [scores_NC])
    size, epochs = best_tuned(given.tuned_grid, nih.auroc(plain_NC))
    took, scores_NC = run_tuned(nih, weights, size, epochs)
    record(f"tuned-{size}-{epochs}", took, [scores_NC])
    record("best", *ours(HERE / "best.yaml", nih, given.nih, given.work / "best"))


if __name__ == "__main__":
    main()

"""cxr-ray beside both baselines on this machine's cores, from files and an empty store.

    python -m benchmarks.speed.against_baselines NIH_FOLDER --work runs/speed \\
        --out results/speed.csv

The baselines' predictions and epochs are kept in results/baselines/. Their time is those epochs at
the rates that this command measures.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.baselines import BASELINES, arguments, kept, pooled, weight_file
from benchmarks.speed.nih import Nih, prepared, training_of
from benchmarks.speed.prices import operations, our_rate, peak, price, seconds
from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate
from cxr_ray.evaluation.class_predictions import ClassPredictions
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.recipes import FAST_FOR_SMALL_STUDIES

# Each is a study file here, and what is changed in it.
ENTRIES = {
    "soonest": ["soonest.yaml"],
    "best": ["best.yaml"],
    "resnet18": ["soonest.yaml", "network.architecture=resnet18.a1_in1k"],
    "efficientnet_b0": ["soonest.yaml", "network.architecture=efficientnet_b0.ra_in1k"],
}
SAMPLE = 96


def command(*words: object) -> float:
    line = [sys.executable, "-m", "cxr_ray", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))


def ours(name: str, nih: Nih, folder: Path, out: Path) -> tuple[float, np.ndarray]:
    if out.exists():
        sys.exit(f"{out} exists, and its time would not be that of a cold start")
    file, *changes = ENTRIES[name]
    settings = [f"sources.nih.path={folder}", f"store={out}-store", *changes]
    options = [word for setting in settings for word in ("--set", setting)]
    took = command("run", Path(__file__).with_name(file), "--out", out, *options)
    table = pd.read_parquet(out / "predictions.parquet")
    table["image"] = table["image_id"].map(lambda name: Path(name).stem)
    # A fold's seeds answer together, by the mean of their probabilities, as in `predict`.
    by_image = table.pivot_table(["fold", "score"], "image", "class")
    by_image = by_image.loc[[path.stem for path in nih.paths_N]]
    same_folds = (by_image["fold"].iloc[:, 0] == (nih.roles_FN == "test").argmax(axis=0)).all()
    if not same_folds:
        sys.exit("these are not the folds of results/baselines/folds.csv")
    return took, by_image["score"].sort_index(axis=1).to_numpy()


def aurocs(nih: Nih, scores_NC: np.ndarray) -> np.ndarray:
    """By draws of the patients, which are the same for any scores."""
    rows_N, groups_N = np.arange(len(scores_NC)), pd.factorize(nih.patients_N)[0]
    runs = [Predictions.without_decisions(RunId(0, 0, 0), rows_N, nih.labels_NC, scores_NC)]
    draws = BootstrapSamples.draw(runs, groups_N)
    findings = (ClassPredictions(runs, column, draws) for column in range(scores_NC.shape[1]))
    return np.nanmean([finding.auroc(0 * rows_N) for finding in findings], axis=0)


def share_of_peak(nih: Nih, weights: str) -> None:
    few = nih._replace(paths_N=nih.paths_N[:64], roles_FN=nih.roles_FN[:, :64])
    training = training_of(
        few, prepared(few.paths_N, 128), 0, FAST_FOR_SMALL_STUDIES, Path(weights).read_bytes()
    )
    most = peak(2048)
    for stages in (0, 2):
        training = replace(training, recipe=FAST_FOR_SMALL_STUDIES.adjusted(frozen_stages=stages))
        rate = our_rate(training, steps=4)[0]
        share = rate * operations(training) / most
        print(
            f"{stages} stages frozen: {rate:.1f} images/s, {share:.0%} of {most / 1e9:.0f} GFLOP/s"
        )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--entries", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    given = parser.parse_args()
    nih, weights = Nih.read(given.nih), weight_file(given.weights)
    share_of_peak(nih, weights)
    found = {
        name: (price(name, nih, weights, SAMPLE), pooled(nih, kept(name, nih, weights)))
        for name in BASELINES
    }
    plain_1D, odd = aurocs(nih, found["plain"][1]), np.flatnonzero(nih.patients_N % 2)
    for entry in given.entries:
        found[entry] = ours(entry, nih, given.nih, given.work / entry)
        rows = [
            [
                name,
                round(took),
                found["plain"][0] / took,
                found["tuned-224"][0] / took,
                nih.auroc(scores_NC),
                *Estimate.from_samples(aurocs(nih, scores_NC) - plain_1D),
                nih.auroc_by_fold(scores_NC),
                nih.auroc(scores_NC, odd),
            ]
            for name, (took, scores_NC) in found.items()
        ]
        columns = "name seconds over_plain over_tuned auroc gain gain_low gain_high by_fold odd"
        table = pd.DataFrame(rows, columns=columns.split()).round(4)
        table.to_csv(given.out, index=False)
        print(table.to_string(index=False), flush=True)


if __name__ == "__main__":
    main()

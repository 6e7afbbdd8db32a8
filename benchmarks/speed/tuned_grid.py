"""Which size and number of epochs bring the tuned baseline to plain's AUROC soonest.

    python -m benchmarks.speed.tuned_grid NIH_FOLDER --out results/tuned.csv

Each is really trained on all the folds. They are tried from the cheapest up, until one reaches it.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.baselines import Tuned, arguments, kept_plain, pooled, train_fold, weight_file
from benchmarks.speed.nih import FOLDS, Nih

SIZES_AND_EPOCHS = [(128, 1), (96, 2), (160, 1), (96, 3), (128, 2), (128, 3), (224, 1), (224, 2)]


def run_tuned(nih: Nih, weights: str, size: int, epochs: int) -> tuple[float, np.ndarray]:
    """The seconds from the files to the test scores, without any imports, and those scores."""
    started = time.perf_counter()
    baseline = Tuned(nih, weights, size, epochs)
    folds = [train_fold(baseline, fold) for fold in range(FOLDS)]
    return time.perf_counter() - started, pooled(nih, folds)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    nih, weights = Nih.read(given.nih), weight_file(given.weights)
    rows = []
    for size, epochs in SIZES_AND_EPOCHS:
        seconds, scores_NC = run_tuned(nih, weights, size, epochs)
        rows.append([size, epochs, seconds, nih.auroc(scores_NC), nih.auroc_by_fold(scores_NC)])
        table = pd.DataFrame(rows, columns=["size", "epochs", "seconds", "auroc", "by_fold"])
        table.round(4).to_csv(given.out, index=False)
        print(rows[-1], flush=True)
        if nih.auroc(scores_NC) >= nih.auroc(pooled(nih, kept_plain(nih, weights))):
            break


if __name__ == "__main__":
    main()

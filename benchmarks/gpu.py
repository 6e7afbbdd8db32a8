"""Training on one GPU, beside both baselines. It needs only PyTorch, timm and OpenCV.

    python -m benchmarks.gpu NIH_FOLDER [--originals PNG_FOLDER] [--compile] --out results/gpu.csv

There is no Ray here: threads prepare the images, and the folds run in turn through our loop.
"""

import csv
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines import BASELINES, Plain, Tuned, arguments, weight_file
from benchmarks.nih import FOLDS, Nih, prepared, scores_of, training_of
from benchmarks.prices import baseline_rate, operations, our_rate, peak, price
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import fit
from cxr_ray.learning.recipes import FAST_ON_FEW, RECIPES

SOONEST = {"size": 128, "epochs": 3}  # as in soonest.yaml
STEPS = 40


def study(nih: Nih, weights: bytes, size: int, epochs: int) -> tuple[float, np.ndarray]:
    """Seconds from files to test scores, and those."""
    started, scores_NC = time.perf_counter(), np.empty(nih.labels_NC.shape)
    pixels_NHW = prepared(nih.paths_N, size)
    for fold in range(FOLDS):
        training = training_of(nih, pixels_NHW, fold, FAST_ON_FEW.adjusted(epochs=epochs), weights)
        fit(training)
        test = nih.rows(fold, "test")
        scores_NC[test] = scores_of(training, pixels_NHW[test])
    return time.perf_counter() - started, scores_NC


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--originals", type=Path, help="1024² PNG files, to stand in for all")
    parser.add_argument("--compile", action="store_true", help="also compiled, which takes minutes")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    nih, file = Nih.read(given.nih), weight_file(given.weights)
    weights, rows = Path(file).read_bytes(), []

    def note(measure: str, of: str, value: float) -> None:
        rows.append([measure, of, f"{value:.4g}", Hardware.detect().name, torch.__version__])
        print(*rows[-1][:3], sep=" | ", flush=True)
        with given.out.open("w", newline="") as out:
            header = ["measure", "of", "value", "device", "torch"]
            csv.writer(out, lineterminator="\n").writerows([header, *rows])

    pixels_NHW, most = prepared(nih.paths_N, 224), peak(8192)
    whole = training_of(nih, pixels_NHW, 0, RECIPES["fast"], weights)
    each = operations(whole)
    note("TFLOP/s", "matrix product", most / 1e12)
    note("images/s at 224²", "plain, batch 16", baseline_rate(Plain(nih, file), STEPS))
    tuned = Tuned(nih, file)
    for tuned.batch in (32, 128):
        note("images/s at 224²", f"tuned, batch {tuned.batch}", baseline_rate(tuned, STEPS))
        ours = replace(whole, recipe=whole.recipe.adjusted(batch_size=tuned.batch))
        note("images/s at 224²", f"ours, batch {tuned.batch}", rate := our_rate(ours, STEPS)[0])
        note("share of peak", f"ours, batch {tuned.batch}", rate * each / most)
    frozen = replace(whole, recipe=FAST_ON_FEW)
    note("images/s at 224²", "ours, batch 32, two stages frozen", our_rate(frozen, STEPS)[0])

    sets = {"study": nih}
    if given.originals:
        paths = np.resize(np.array(sorted(given.originals.glob("*.png"))), len(nih.paths_N))
        sets["study from 1024² PNG"] = nih._replace(paths_N=paths)
    for title, files in sets.items():
        took, scores_NC = study(files, weights, **SOONEST)
        note(f"{title}, seconds", "ours", took)
        if files is nih:
            note("AUROC, pooled", "ours", nih.auroc(scores_NC))
            note("AUROC, by fold", "ours", nih.auroc_by_fold(scores_NC))
        for name in BASELINES:
            note(f"{title}, seconds", name, price(name, files, file, len(nih.paths_N)))

    for which in ("first", "second") * given.compile:
        compiled = replace(training_of(nih, pixels_NHW, 0, whole.recipe, weights), compiled=True)
        rate, before = our_rate(compiled, STEPS)
        note("images/s at 224²", f"ours compiled, batch 32, {which} run", rate)
        note("seconds before that rate", f"ours compiled, {which} run", before)
        note("graphs compiled", which, torch._dynamo.utils.counters["stats"]["unique_graphs"])


if __name__ == "__main__":
    main()

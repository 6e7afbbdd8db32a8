"""The hours of a 5 × 10 study of all NIH's images, projected from measured parts.

python -m benchmarks.speed.projection IMAGES_PER_SECOND
"""

import math
import sys
from pathlib import Path

import pandas as pd

from cxr_ray.recipes import RECIPES

RESULTS = Path(__file__).parents[2] / "results"
IMAGES, RUNS = 112_120, 50
TRAINED, VALIDATED, TESTED = (IMAGES * share for share in (0.7, 0.1, 0.2))
CORES_PER_GPU, DECODING = 12, 0.015  # core-seconds: 10 ms for a 1024² PNG, 5 for the rest


def main(rate: float) -> None:
    scale = pd.read_csv(RESULTS / "scale.csv", index_col=0)["whole"]
    epochs = RECIPES["fast"].phases[0].epochs
    # Every image is priced at full size and without compiling, and a scored one as a third of that.
    run = (epochs * TRAINED + ((epochs + 1) * VALIDATED + TESTED) / 3) / rate
    stages = scale[:"Other"]
    once = stages[~stages.index.str.startswith(("Preparing", "Training"))].sum()
    for gpus in (1, 8, 32):
        preparing = IMAGES * DECODING / (CORES_PER_GPU * min(gpus, 4))
        training = math.ceil(RUNS / gpus) * run / (scale["Workers busy, %"] / 100)
        whole = once + preparing + training
        print(f"{gpus} GPUs: {training / 3600:.2f} h training, {whole / 3600:.2f} h in all")


if __name__ == "__main__":
    main(float(sys.argv[1]))

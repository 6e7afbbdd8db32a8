"""What each choice in the `fast` recipe is worth. It needs a GPU.

    python -m benchmarks.speed.recipes NIH_FOLDER --seconds 400 --out trials.csv

Every trial draws all the choices at random, so every trial says something about each of them. It is
scored on held-out patients with an even number; those with an odd one never decide anything.
If the table exists, it only prints the effects.
"""

import csv
import random
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.speed.baselines import arguments, weight_file
from benchmarks.speed.nih import FOLDS, Nih, prepared, training_of
from cxr_ray.learning import inference, schedule
from cxr_ray.learning.checkpoint import Checkpoint
from cxr_ray.learning.criteria import prevalence
from cxr_ray.learning.loop import Training, fit
from cxr_ray.recipes import Augmentation, Phase, Recipe

AUGMENTATIONS = {
    "none": Augmentation(),
    "mild": Augmentation(shift=0.05, degrees=7, zoom=0.1, brightness=0.15),
    "strong": Augmentation(shift=0.1, degrees=15, zoom=0.2, brightness=0.3, shear=5),
}
CHOICES: dict[str, list[Any]] = {
    "size": [96, 128, 160, 224],
    "epochs": [2, 3, 5],
    "rate": [2.5e-4, 5e-4, 1e-3],
    "batch": [32, 32, 16],
    "frozen_stages": [0, 1, 2],
    "first_scale": [1, 0.6],
    "warm_up": [0.25, 0.1],
    "augmentation": list(AUGMENTATIONS),
    "flip": [False, True],
    "rare_weight": [0, 0.5],
    "probe_start": [False, True],
}


def probe_start(training: Training) -> Checkpoint:
    """A ridge fit on the untrained embeddings, scaled to logits."""
    network, labels_NC = training.network, training.train.targets.labels_NC
    features_ND = inference.embeddings(network, training.train.inputs, training.size)
    mean_D, spread_D, share_C = (
        features_ND.mean(0),
        features_ND.std(0) + 0.01,
        prevalence(labels_NC),
    )
    z_ND = (features_ND - mean_D) / spread_D
    gram_DD = z_ND.T @ z_ND + 3000 * torch.eye(len(mean_D))
    slopes_DC = torch.linalg.solve(gram_DD, z_ND.T @ (labels_NC - share_C))
    weight_CD = (slopes_DC / spread_D[:, None] / (share_C * (1 - share_C))).T / 2
    head = {"classifier.weight": weight_CD, "classifier.bias": share_C.logit() - weight_CD @ mean_D}
    return Checkpoint(weights=network.state_dict() | head)


def trial(nih: Nih, pixels_NHW: np.ndarray, weights: bytes, chosen: dict) -> dict[str, float]:
    """AUROC at the best validation epoch, at the last, and with the last two averaged."""
    phase = Phase(
        trains="all",
        optimizer="adamw",
        learning_rate=chosen["rate"],
        weight_decay=0.05,
        one_cycle=True,
        **{name: chosen[name] for name in ("epochs", "first_scale", "frozen_stages")},
    )
    ranges = replace(AUGMENTATIONS[chosen["augmentation"]], flip=chosen["flip"])
    recipe = Recipe(phases=(phase,), augmentation=ranges, batch_size=chosen["batch"])
    training = training_of(nih, pixels_NHW, chosen["fold"], recipe, weights, chosen["seed"])
    network, train, ends = training.network, training.train, []
    if chosen["rare_weight"]:
        odds_C = (1 / prevalence(train.targets.labels_NC) - 1) ** chosen["rare_weight"]
        weights_NC = torch.where(train.targets.labels_NC == 1, odds_C, 1)
        train = train._replace(targets=train.targets._replace(weights_NC=weights_NC))
    training = replace(training, train=train, on_epoch=lambda state: ends.append(state.weights))
    with patch.object(schedule, "WARMUP_FRACTION", chosen["warm_up"]):
        fit(training, probe_start(training) if chosen["probe_start"] else None)

    rows = np.flatnonzero((nih.roles_FN[chosen["fold"]] != "train") & (nih.patients_N % 2 == 0))
    averaged = {name: (tensor + ends[-2][name]) / 2 for name, tensor in ends[-1].items()}
    scores_NC, aurocs = np.zeros(nih.labels_NC.shape), {}
    for name, state in (("best", None), ("last", ends[-1]), ("averaged", averaged)):
        if state:
            network.load_state_dict(state)
        scores_NC[rows] = inference.logits(network, pixels_NHW, training.size, rows)
        aurocs[name] = round(nih.auroc(scores_NC, rows), 4)
    return aurocs


def effects(path: Path) -> None:
    """Least squares: each value against its choice's first, with all else held fixed."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name not in ("seed", "best", "last", "averaged")]
    levels = [(n, v) for n in names for v in list(dict.fromkeys(sorted(r[n] for r in rows)))[1:]]
    design_TL = np.array([[row[n] == v for n, v in levels] + [True] for row in rows], dtype=float)
    gains_L, (squares,), *_ = np.linalg.lstsq(design_TL, [float(row["last"]) for row in rows])
    spreads_L = np.diag(np.linalg.inv(design_TL.T @ design_TL))
    errors_L = np.sqrt(squares / (len(rows) - len(gains_L)) * spreads_L)
    for (name, value), gain, error in zip(levels, gains_L, errors_L, strict=False):
        print(f"{name} {value}: {gain:+.3f} ± {error:.3f}")
    for name in ("best", "last", "averaged"):
        print(f"{name}: {np.mean([float(row[name]) for row in rows]):.3f}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seconds", type=float, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    if given.out.exists():
        return effects(given.out)
    deadline, rng = time.monotonic() + given.seconds, random.Random(given.seed)
    nih, weights = Nih.read(given.nih), Path(weight_file(given.weights)).read_bytes()
    pixels = cache(lambda size: prepared(nih.paths_N, size))
    with given.out.open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, [*CHOICES, "fold", "seed", "best", "last", "averaged"])
        writer.writeheader()
        while time.monotonic() < deadline:
            chosen = {name: rng.choice(values) for name, values in CHOICES.items()}
            chosen |= {"fold": rng.randrange(FOLDS), "seed": rng.randrange(10**6)}
            writer.writerow(chosen | trial(nih, pixels(chosen["size"]), weights, chosen))
    return effects(given.out)


if __name__ == "__main__":
    main()

"""The NIH images and folds of the speed benchmarks."""

import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from cxr_ray.imaging.decode import read_image
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.imaging.scaling import crop_square, shrink
from cxr_ray.learning import inference
from cxr_ray.learning.calibration import calibrate
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.criteria import Multilabel, Targets
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.loop import Training
from cxr_ray.recipes import Recipe

KEPT = Path(__file__).parents[2] / "results" / "baselines"
FOLDS = 3


class Nih(NamedTuple):
    paths_N: np.ndarray
    labels_NC: np.ndarray
    patients_N: np.ndarray
    roles_FN: np.ndarray

    @classmethod
    def read(cls, folder: Path) -> "Nih":
        """The images of folds.csv, which has the splits of soonest.yaml."""
        with next(folder.glob("Data_Entry_2017*.csv")).open(newline="") as file:
            findings = {Path(row[0]).stem: row[1].split("|") for row in csv.reader(file)}
        with (KEPT / "folds.csv").open(newline="") as file:
            names, *roles = zip(*list(csv.reader(file))[1:], strict=True)
        files = {path.stem: path for path in folder.glob("images*/**/*.*")}
        classes = sorted({finding for name in names for finding in findings[name]} - {"No Finding"})
        return cls(
            np.array([files[name] for name in names]),
            np.array([[c in findings[name] for c in classes] for name in names], dtype=np.int8),
            np.array([int(name.split("_")[0]) for name in names]),
            np.array(roles),
        )

    def rows(self, fold: int, role: str) -> np.ndarray:
        return np.flatnonzero(self.roles_FN[fold] == role)

    def auroc(self, scores_NC: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        """Pooled over the folds, and averaged over the findings."""
        values = []
        for scores_N, labels_N in zip(scores_NC[rows].T, self.labels_NC[rows].T, strict=True):
            negatives, positives = np.sort(scores_N[labels_N == 0]), scores_N[labels_N == 1]
            below = sum(np.searchsorted(negatives, positives, side) for side in ("left", "right"))
            if not len(positives):
                continue
            values.append(below.mean() / 2 / len(negatives))
        return float(np.mean(values))

    def auroc_by_fold(self, scores_NC: np.ndarray) -> float:
        """The mean over the folds, which no calibration can change."""
        return float(np.mean([self.auroc(scores_NC, self.rows(n, "test")) for n in range(FOLDS)]))


def prepared(paths: np.ndarray, size: int) -> np.ndarray:
    """The default preparation, on threads in place of Ray Data."""

    def one(path: Path) -> np.ndarray:
        image = read_image(path)
        return crop_square(image, find_lungs(shrink(image)).crop_box(), size)

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.stack(list(pool.map(one, paths)))


def training_of(
    nih: Nih,
    pixels_NHW: np.ndarray,
    fold: int,
    recipe: Recipe,
    weights: bytes,
    seed: int = 0,
    architecture: str = "densenet121",
) -> Training:
    def examples(role: str) -> Dataset:
        labels_NC = torch.tensor(nih.labels_NC[rows := nih.rows(fold, role)])
        return Dataset(pixels_NHW[rows], Targets(labels_NC, labels_NC.argmax(dim=1)))

    return Training(
        network=Classifier(architecture, nih.labels_NC.shape[1], Hardware.detect()).load_backbone(
            weights
        ),
        recipe=recipe,
        criterion=Multilabel(),
        train=examples("train"),
        val=examples("val"),
        size=pixels_NHW.shape[-1],
        seed=100 * seed + 10_000 * fold,
    )


def scores_of(training: Training, pixels_NHW: np.ndarray) -> np.ndarray:
    """Calibrated on the validation images, as a study's are."""
    network, val, objective = training.network, training.val, Multilabel()
    val_NC, logits_NC = (
        inference.logits(network, pixels, training.size) for pixels in (val.inputs, pixels_NHW)
    )
    calibration = calibrate(objective, val_NC, val.targets, torch.zeros(val_NC.shape[1]))
    return calibration.probabilities(objective, logits_NC).numpy()

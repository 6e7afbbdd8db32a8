"""Predicting for batches of a Ray Data stream, which carry their images in the column `pixels`."""

from math import isqrt
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from cxr_ray.cluster.placement import Placement
from cxr_ray.finished.models import TrainedModels

if TYPE_CHECKING:
    from cxr_ray.learning.predictor import Predictor

RESULT_TYPES = {
    "scores": pa.list_(pa.float64()),
    "distance": pa.float64(),
    "heat": pa.list_(pa.float32()),
}


def to_pixels_column(images: list[np.ndarray | None]) -> pa.Array:
    return pa.array([None if image is None else image.tobytes() for image in images], pa.binary())


def from_pixels_column(batch: pa.Table) -> np.ndarray:
    """The batch's square images, without the rows that have none."""
    images = batch["pixels"].drop_null().to_pylist()
    side = isqrt(len(images[0]))
    return np.frombuffer(b"".join(images), np.uint8).reshape(-1, side, side)


def predict_batch(predictor: "Predictor", batch: pa.Table, heat_maps: bool) -> pa.Table:
    """Replace `pixels` with `scores`, `distance`, `heat` and `hardware`. Null pixels give nulls."""
    results: dict[str, list[object]] = {name: [None] * len(batch) for name in RESULT_TYPES}
    rows = np.flatnonzero(batch["pixels"].is_valid())
    if len(rows):
        output = predictor.predict(from_pixels_column(batch), heat_maps)
        for row, scores_C, distance, heat_CHW in zip(rows, *output, strict=True):
            results["scores"][row] = scores_C
            results["distance"][row] = float(distance)
            results["heat"][row] = heat_CHW.ravel()
    for name, values in results.items():
        batch = batch.append_column(name, pa.array(values, RESULT_TYPES[name]))
    hardware = pa.repeat(str(predictor.hardware), len(batch))
    return batch.drop_columns("pixels").append_column("hardware", hardware)


def from_heat_column(values: list[float], classes: int) -> np.ndarray:
    """A row's `heat`, as a square for each class."""
    side = isqrt(len(values) // classes)
    return np.array(values, dtype=np.float32).reshape(classes, side, side)


class PredictionWorker:
    def __init__(self, placement: Placement, models: TrainedModels, heat_maps: bool) -> None:
        import torch

        torch.set_num_threads(placement.threads)
        self._predictor = models.load_predictor(placement.device)
        self._heat_maps = heat_maps

    def __call__(self, batch: pa.Table) -> pa.Table:
        return predict_batch(self._predictor, batch, self._heat_maps)

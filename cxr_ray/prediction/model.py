"""`cxr_ray.load_model`: a study's models as one object that predicts for image files."""

import math
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import compress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.errors import InputError
from cxr_ray.evaluation.thresholds import decide
from cxr_ray.finished.batches import PredictionWorker, from_heat_column, predict_batch
from cxr_ray.finished.models import TrainedModels, find_models, stored_preprocessing
from cxr_ray.gpus import find_nvidia_problem
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.heat_maps import overlay, to_image_size
from cxr_ray.imaging.scaling import shrink
from cxr_ray.prediction.inputs import (
    list_files,
    numbered_rows,
    preprocess_files,
    preprocess_one_file,
)
from cxr_ray.report.terminal import Terminal
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import PathLike, absolute, as_path
from cxr_ray.study.settings import ResourceSettings

if TYPE_CHECKING:
    from cxr_ray.learning.predictor import Predictor

EXTRA_COLUMNS = ("called", "unlike_training", "error")
MAX_USUAL_DISTANCE = 1  # `OutOfDistributionDetector` scales distances to make this the limit.
FAR_FROM_TRAINING = "far from the training images"
MIN_FILES_FOR_RAY = 1000  # For fewer, starting Ray costs more than its workers save.
FILES_PER_BATCH = 64
MAX_HEAT_MAP_SIZE = 1024
_loading = threading.Lock()


def load_model(path: PathLike) -> "Model":
    """Load all the models in a study's output folder as an ensemble, or load one model file."""
    return Model(find_models(path))


class Model:
    """An ensemble of trained models, with their preprocessing. Threads may share one."""

    def __init__(self, models: TrainedModels) -> None:
        self._models = models
        self._preprocessing = stored_preprocessing(models.metadata[0], models.paths[0])
        self._predictor: Predictor | None = None
        self.classes = models.classes
        """The names of the classes, in the order of the columns."""
        self._thresholds: dict[str, float] | None = None
        if models.thresholds and not models.is_multiclass:
            self._thresholds = dict(zip(self.classes, models.thresholds, strict=True))
        self.cautions = models.read_cautions()
        """The warnings of the study's audit, such as that a class is confounded."""

    @property
    def thresholds(self) -> dict[str, float] | None:
        """Each finding's threshold, or None for a multiclass model.

        A change applies to this object's later predictions. The model's files stay as they are.
        """
        return self._thresholds

    @thresholds.setter
    def thresholds(self, changes: Mapping[str, float]) -> None:
        if self._thresholds is None:
            raise InputError("a multiclass model has no thresholds; its likeliest class wins")
        self._check_thresholds(changes)
        self._thresholds = self._thresholds | dict(changes)

    def predict(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        heat_maps: PathLike | None = None,
        address: str | None = None,
        quiet: bool = True,
    ) -> pd.DataFrame:
        """Return a row for each image, with its `path`, a probability for each class, and:

        - `called`: the predicted classes, joined by `|`;
        - `unlike_training`: a warning if the image is unlike the training images, or else None;
        - `error`: why the file cannot be read, if it cannot.

        The folder `heat_maps` gets an image for each predicted class, or for the most
        probable one if none is predicted. `address` names a Ray cluster to do the work.
        """
        files = list_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        scores_NC = np.full((len(files), len(self.classes)), np.nan)
        called_N, unlike_training_N, errors_N = (np.full(len(files), None) for _ in EXTRA_COLUMNS)
        thresholds = self._thresholds_in_order()
        terminal = Terminal(quiet)
        if heat_maps:
            Folder(absolute(heat_maps)).create_private()
        with terminal.progress("Predicting", len(files)) as bar:
            batches = self._predict_batches(
                numbered_rows(files), bool(heat_maps), address, terminal
            )
            for result in (result for batch in batches for result in batch.to_pylist()):
                terminal.note_device("Prediction", result["hardware"])
                bar.advance()
                row = result["row"]
                if result["error"]:
                    errors_N[row] = result["error"]
                    continue
                scores_NC[row] = result["scores"]
                predicted_C = decide(scores_NC[[row]], thresholds, self._models.is_multiclass)[0]
                called_N[row] = "|".join(compress(self.classes, predicted_C))
                is_far = result["distance"] > MAX_USUAL_DISTANCE
                unlike_training_N[row] = result["warning"] or (
                    FAR_FROM_TRAINING if is_far else None
                )
                if heat_maps:
                    columns = np.flatnonzero(predicted_C).tolist() or [scores_NC[row].argmax()]
                    self._write_heat_maps(Folder(absolute(heat_maps)), files[row], result, columns)
        # The columns are named last, since a class may have the same name as another column.
        values = [files, *scores_NC.T, called_N, unlike_training_N, errors_N]
        table = pd.DataFrame(dict(enumerate(values)))
        return table.set_axis(["path", *self.classes, *EXTRA_COLUMNS], axis=1)

    def heat_maps(self, path: PathLike) -> dict[str, np.ndarray]:
        """A heat map for each class, in the image's own shape and scaled to a peak of 1."""
        batch = preprocess_one_file(self._preprocessing, path)
        (result,) = predict_batch(self._load_predictor(), batch, heat_maps=True).to_pylist()
        shape = decode(as_path(path).read_bytes()).shape
        maps = zip(self.classes, from_heat_column(result["heat"], len(self.classes)), strict=True)
        return {name: to_image_size(heat, result["box"], shape) for name, heat in maps}

    def _thresholds_in_order(self) -> list[float] | None:
        if self._thresholds is None:
            return self._models.thresholds
        self._check_thresholds(self._thresholds)  # The caller may have changed an item.
        return [self._thresholds[name] for name in self.classes]

    def _check_thresholds(self, thresholds: object) -> None:
        if not isinstance(thresholds, Mapping):
            raise InputError(f"give thresholds by class, as in {{{self.classes[0]!r}: 0.3}}")
        for name, value in thresholds.items():
            if name not in self.classes:
                raise InputError(f"thresholds: {name!r} is none of {', '.join(self.classes)}")
            if not isinstance(value, Real) or math.isnan(value):
                raise InputError(f"thresholds: {value!r}, for {name}, is not a number")

    def _load_predictor(self) -> "Predictor":
        """It is loaded on first use, since a call that goes through Ray needs no PyTorch here."""
        with _loading:
            self._predictor = self._predictor or self._models.load_predictor()
        return self._predictor

    def _predict_batches(
        self, rows: pa.Table, with_heat_maps: bool, address: str | None, terminal: Terminal
    ) -> Iterator[pa.Table]:
        preprocess = partial(preprocess_files, self._preprocessing)
        if not rows or (not address and len(rows) < MIN_FILES_FOR_RAY):
            predictor = self._load_predictor()
            if predictor.hardware.device.type == "cpu" and (problem := find_nvidia_problem()):
                terminal.note(problem)
            for start in range(0, len(rows), FILES_PER_BATCH):
                yield predict_batch(
                    predictor, preprocess(rows.slice(start, FILES_PER_BATCH)), with_heat_maps
                )
            return
        from cxr_ray.cluster.cluster import Cluster
        from cxr_ray.cluster.path_check import SharedPaths
        from cxr_ray.cluster.stream import stream_numbered_rows

        paths = SharedPaths(
            {"the model": self._models.paths[0], "the image": rows["path"][0].as_py()}
        )
        with Cluster(address, ResourceSettings(), terminal, paths) as cluster:
            yield from stream_numbered_rows(
                cluster, rows, preprocess, PredictionWorker, (self._models, with_heat_maps)
            )

    def _write_heat_maps(
        self, folder: Folder, path: str, result: dict[str, Any], columns: list[int]
    ) -> None:
        image = shrink(decode(as_path(path).read_bytes()), MAX_HEAT_MAP_SIZE)
        heat_CHW = from_heat_column(result["heat"], len(self.classes))
        for column in columns:
            coloured = overlay(image, to_image_size(heat_CHW[column], result["box"], image.shape))
            image_name = f"{result['row'] + 1:06}-{_safe_name(Path(path).stem)}"
            name = f"{image_name}-{column + 1}-{_safe_name(self.classes[column])}.png"
            folder.write(name, cv2.imencode(".png", coloured)[1].tobytes())


def _safe_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)[:30]

"""`cxr_ray.load_model`: a study's models as one object that predicts for images."""

import math
import re
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import compress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.errors import InputError
from cxr_ray.evaluation.thresholds import decide
from cxr_ray.finished import batches
from cxr_ray.finished.models import TrainedModels, find_models, stored_preprocessing
from cxr_ray.gpus import find_nvidia_problem
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.heat_maps import MIN_SIZE_FOR_HEAT_MAPS, overlay, to_image_size, with_caption
from cxr_ray.imaging.scaling import shrink
from cxr_ray.prediction import inputs
from cxr_ray.prediction.inputs import ImageInput
from cxr_ray.report.terminal import Terminal
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.paths import PathLike, absolute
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


class Answer(NamedTuple):
    """What a model says of one image. If that cannot be read, there is only the `error`."""

    scores: list[float] | None = None
    called: list[str] | None = None
    unlike_training: str | None = None
    error: str | None = None


def load_model(path: PathLike, *, trust_code: bool = False) -> "Model":
    """Load all the models in a study's output folder as an ensemble, or load one model file.

    A model with a user's own network needs `trust_code`, since loading it imports that module.
    """
    return Model(find_models(path).require_trust(trust_code))


class Model:
    """An ensemble of trained models, with their preprocessing. Threads may share one.

    Where a method takes `images`, that is one of these or a list of them: the path of a file or a
    folder, a file's bytes, an open file, an array of pixels, or a PIL image.

    `classes` has the names of the classes, in the order of the columns. `cautions` has the warnings
    of the study's audit, such as that a class is confounded.
    """

    def __init__(self, models: TrainedModels, device: str = "auto") -> None:
        self._models = models
        self._device = device
        self._preprocessing = stored_preprocessing(models.metadata[0], models.paths[0])
        self._predictor: Predictor | None = None
        self._thresholds: dict[str, float] | None = None
        if models.thresholds and not models.is_multiclass:
            self._thresholds = dict(zip(models.classes, models.thresholds, strict=True))
        self.classes = models.classes
        self.cautions = models.read_cautions()

    def __repr__(self) -> str:
        return f"<cxr-ray model of {', '.join(self.classes)}, with {len(self.cautions)} cautions>"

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
        paths: Any,
        *,
        heat_maps: PathLike | None = None,
        address: str | None = None,
        quiet: bool = True,
    ) -> pd.DataFrame:
        """Return a row for each image, with its `path`, a probability for each class, and:

        - `called`: the predicted classes, joined by `|`;
        - `unlike_training`: a warning if the image is unlike the training images, or else None;
        - `error`: why the file cannot be read, if it cannot.

        `paths` takes any `images`. The folder `heat_maps` gets an image for each predicted class,
        or for the most probable one if none is predicted. `address` names a Ray cluster.
        """
        files = inputs.list_inputs(paths)
        thresholds = self._thresholds_in_order()
        answers = [Answer()] * len(files)
        terminal = Terminal(quiet)
        if heat_maps:
            Folder(absolute(heat_maps)).create_private()
        with terminal.progress("Predicting", len(files)) as bar:
            for batch in self._predict_batches(files, bool(heat_maps), address, terminal):
                for result in batch.to_pylist():
                    terminal.note_device("Prediction", result["hardware"])
                    answer = answers[result["row"]] = self._to_answer(result, thresholds)
                    if heat_maps and not answer.error:
                        self._write_heat_maps(heat_maps, files[result["row"]], result, answer)
                bar.advance(len(batch))
        return self._to_table(files, answers)

    def answer(self, images: Any) -> list[Answer]:
        """The same as `predict`, without the table. It is quicker for a few images."""
        batch = inputs.preprocess_files(
            self._preprocessing, inputs.numbered_rows(inputs.list_inputs(images))
        )
        results = batches.predict_batch(self._load_predictor(), batch, heat_maps=False)
        thresholds = self._thresholds_in_order()
        return [self._to_answer(result, thresholds) for result in results.to_pylist()]

    def embed(self, images: Any) -> np.ndarray:
        """A row for each image, with the pooled features of the ensemble's first network.

        For a probe, that is the pretrained network. An image that cannot be read is an error.
        """
        files = inputs.list_inputs(images)
        if not files:
            raise InputError("embed needs at least one image")
        parts = []
        for start in range(0, len(files), FILES_PER_BATCH):
            batch = inputs.preprocess_or_fail(
                self._preprocessing, files[start : start + FILES_PER_BATCH]
            )
            parts.append(self._load_predictor().embed(batches.from_pixels_column(batch)))
        return np.concatenate(parts)

    def heat_maps(self, path: Any) -> dict[str, np.ndarray]:
        """For one image, a heat map of each class, in the image's shape and with a peak of 1."""
        file = inputs.one_input(path)
        batch = inputs.preprocess_or_fail(self._preprocessing, [file])
        (result,) = batches.predict_batch(self._load_predictor(), batch, heat_maps=True).to_pylist()
        shape = decode(file.read()).shape
        heat_CHW = batches.from_heat_column(result["heat"], len(self.classes))
        maps = zip(self.classes, heat_CHW, strict=True)
        return {name: to_image_size(heat, result["box"], shape) for name, heat in maps}

    def _to_answer(self, result: dict[str, Any], thresholds: list[float] | None) -> Answer:
        if result["error"]:
            return Answer(error=result["error"])
        (predicted_C,) = decide(
            np.array([result["scores"]]), thresholds, self._models.is_multiclass
        )
        is_far = result["distance"] > MAX_USUAL_DISTANCE
        unlike_training = result["warning"] or (FAR_FROM_TRAINING if is_far else None)
        return Answer(result["scores"], list(compress(self.classes, predicted_C)), unlike_training)

    def _to_table(self, files: list[ImageInput], answers: list[Answer]) -> pd.DataFrame:
        scores_NC = np.full((len(files), len(self.classes)), np.nan)
        extra_N3 = np.full((len(files), len(EXTRA_COLUMNS)), None)
        for row, (scores, called, unlike_training, error) in enumerate(answers):
            scores_NC[row] = scores or np.nan
            extra_N3[row] = (None if called is None else "|".join(called), unlike_training, error)
        # The columns are named last, since a class may have the same name as another column.
        columns = [[file.name for file in files], *scores_NC.T, *extra_N3.T]
        table = pd.DataFrame(dict(enumerate(columns)))
        return table.set_axis(["path", *self.classes, *EXTRA_COLUMNS], axis=1)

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
            self._predictor = self._predictor or self._models.load_predictor(self._device)
        return self._predictor

    def _predict_batches(
        self, files: list[ImageInput], with_heat_maps: bool, address: str | None, terminal: Terminal
    ) -> Iterator[pa.Table]:
        rows = inputs.numbered_rows(files)
        preprocess = partial(inputs.preprocess_files, self._preprocessing)
        if not rows or (not address and len(rows) < MIN_FILES_FOR_RAY):
            predictor = self._load_predictor()
            if predictor.hardware.device.type == "cpu" and (problem := find_nvidia_problem()):
                terminal.note(problem)
            for start in range(0, len(rows), FILES_PER_BATCH):
                batch = preprocess(rows.slice(start, FILES_PER_BATCH))
                yield batches.predict_batch(predictor, batch, with_heat_maps)
            return
        from cxr_ray.cluster.cluster import Cluster
        from cxr_ray.cluster.path_check import SharedPaths
        from cxr_ray.cluster.stream import stream_numbered_rows

        readable = {"the model": self._models.paths[0]}
        if files[0].content is None:
            readable["the image"] = rows["path"][0].as_py()
        with Cluster(address, ResourceSettings(), terminal, SharedPaths(readable)) as cluster:
            arguments = (self._models, with_heat_maps)
            yield from stream_numbered_rows(
                cluster, rows, preprocess, batches.PredictionWorker, arguments
            )

    def _write_heat_maps(
        self, folder: PathLike, file: ImageInput, result: dict[str, Any], answer: Answer
    ) -> None:
        image = shrink(decode(file.read()), MAX_HEAT_MAP_SIZE)
        heat_CHW = batches.from_heat_column(result["heat"], len(self.classes))
        predicted_columns = list(map(self.classes.index, answer.called or ()))
        for column in predicted_columns or [int(np.argmax(result["scores"]))]:
            coloured = overlay(image, to_image_size(heat_CHW[column], result["box"], image.shape))
            # Every map is scaled to the same peak, so the caption says how likely its class is.
            decision = "predicted" if answer.called else "not predicted"
            caption = f"Probability {result['scores'][column]:.2f}, {decision}"
            if self._models.metadata[0]["size"] < MIN_SIZE_FOR_HEAT_MAPS:
                caption += ". Too coarse to read."
            coloured = with_caption(coloured, caption)
            image_name = f"{result['row'] + 1:06}-{_safe_name(Path(file.name).stem)}"
            name = f"{image_name}-{column + 1}-{_safe_name(self.classes[column])}.png"
            Folder(absolute(folder)).write(name, cv2.imencode(".png", coloured)[1].tobytes())


def _safe_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)[:30]

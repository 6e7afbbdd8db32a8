"""A study's models as one predictor."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from cxr_ray.errors import InputError
from cxr_ray.evaluation.decisions import calls
from cxr_ray.gpus import find_nvidia_problem
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.heat import overlay, spread
from cxr_ray.imaging.scaling import reduced
from cxr_ray.prediction.inputs import as_rows, list_files, only_file, prepare_files
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.finished.models import Models, find_models
from cxr_ray.stages.finished.scoring import Request, Scorer, heat_maps
from cxr_ray.study.places import Named, absolute, place
from cxr_ray.study.settings import Resources
from cxr_ray.study.storage import Folder

EXTRA_COLUMNS = ("called", "unlike_training", "error")
FAR = "far from the training images"
FILES_WORTH_RAY = 1000  # below this, its start costs more than its workers save
BATCH = 64
HEAT_MAP_SIDE = 1024


def load_model(path: Named) -> "Model":
    """The ensemble of a run folder's models, or the model in one of its files."""
    return Model(find_models(path))


class Model:
    def __init__(self, models: Models) -> None:
        self._models = models
        self.classes = models.classes
        """In the order of the columns."""
        self.thresholds = (
            None
            if models.multiclass
            else dict(zip(self.classes, models.thresholds or (), strict=True))
        )
        """For each finding, from the validation images. None for exclusive classes."""
        self.cautions = models.cautions
        """What the study's audit holds against its classes, in words."""

    def predict(
        self,
        paths: Named | Iterable[Named],
        *,
        heat_maps: Named | None = None,
        address: str | None = None,
        quiet: bool = True,
    ) -> pd.DataFrame:
        """A row per image: `path`, a probability per class, `called`, `unlike_training`, `error`.

        The folder `heat_maps` gets a picture for each class that is called, or else the likeliest.
        """
        files = list_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        scores_NC = np.full((len(files), len(self.classes)), np.nan)
        extras_N3 = np.full((len(files), len(EXTRA_COLUMNS)), None)
        terminal = Terminal(quiet)
        with terminal.bar("Predicting", len(files)) as bar:
            for row in self._answers(files, bool(heat_maps), address, terminal):
                terminal.device("Prediction", row["hardware"])
                number, names, doubt = row["row"], None, None
                if not row["error"]:
                    scores_NC[number] = row["scores"]
                    called_C = calls(
                        scores_NC[[number]], self._models.thresholds, self._models.multiclass
                    )[0]
                    names = "|".join(compress(self.classes, called_C))
                    doubt = row["doubt"] or (FAR if row["distance"] > 1 else None)
                    if heat_maps:
                        shown = np.flatnonzero(called_C) if names else [scores_NC[number].argmax()]
                        self._draw(Folder(absolute(heat_maps)), files[number], row, shown)
                extras_N3[number] = names, doubt, row["error"]
                bar.advance(1)
        columns = ["path", *self.classes, *EXTRA_COLUMNS]
        return pd.DataFrame(dict(enumerate([files, *scores_NC.T, *extras_N3.T]))).set_axis(
            columns, axis=1
        )

    def heat_maps(self, path: Named) -> dict[str, np.ndarray]:
        """Grad-CAM for each class, in the image's own shape and scaled to a peak of 1."""
        (row,) = self._answers([only_file(path)], True, None, Terminal(quiet=True))
        if row["error"]:
            raise InputError(f"{path}: {row['error']}")
        shape, maps = (
            decode(place(path).read_bytes()).shape,
            heat_maps(row["heat"], len(self.classes)),
        )
        return {
            name: spread(heat, row["box"], shape)
            for name, heat in zip(self.classes, maps, strict=True)
        }

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._request(heat=False))

    def _request(self, heat: bool) -> Request:
        return Request(self._models.paths, heat)

    def _answers(
        self, files: list[str], heat: bool, address: str | None, terminal: Terminal
    ) -> Iterator[dict[str, Any]]:
        rows, task = as_rows(files), partial(prepare_files, self._models.prepare)
        if address or len(files) >= FILES_WORTH_RAY:
            from cxr_ray.cluster.cluster import Cluster
            from cxr_ray.cluster.path_check import SharedPaths
            from cxr_ray.cluster.stream import stream_numbered_rows

            to_read = {"the model": self._models.paths[0], "the image": rows["path"][0].as_py()}
            with Cluster(address, Resources(), terminal, SharedPaths(to_read)) as cluster:
                for done in stream_numbered_rows(cluster, rows, task, Scorer, self._request(heat)):
                    yield from done.to_pylist()
        else:
            if problem := find_nvidia_problem():
                terminal.note(problem)
            self._scorer.request = self._request(heat)
            for start in range(0, len(files), BATCH):
                yield from self._scorer(task(rows.slice(start, BATCH))).to_pylist()

    def _draw(self, folder: Folder, path: str, row: dict[str, Any], columns: Iterable[int]) -> None:
        image = reduced(decode(place(path).read_bytes()), HEAT_MAP_SIDE)
        maps = heat_maps(row["heat"], len(self.classes))
        for column in map(int, columns):
            picture = overlay(image, spread(maps[column], row["box"], image.shape))
            stem, name = (
                re.sub(r"[^\w.-]+", "_", text)[:30]
                for text in (Path(path).stem, self.classes[column])
            )
            file = f"{row['row'] + 1:06}-{stem}-{column + 1}-{name}.png"
            folder.write(file, cv2.imencode(".png", picture)[1].tobytes())

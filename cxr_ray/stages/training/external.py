"""In place of training: a finished model's predictions for another study's images."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.evaluation.decisions import calls
from cxr_ray.evaluation.predictions import Predictions, RunId, predictions_table
from cxr_ray.stages.batches import pixels_column
from cxr_ray.stages.context import Context
from cxr_ray.stages.finished.models import Models
from cxr_ray.stages.finished.origin import Origin
from cxr_ray.stages.finished.scoring import Request, Scorer
from cxr_ray.stages.preparing.stage import Prepared
from cxr_ray.stages.training.runs import Conditions
from cxr_ray.stages.training.stage import Trained
from cxr_ray.study.folder import PREDICTIONS, STATE
from cxr_ray.study.settings import Select, Split, Study
from cxr_ray.study.store import Shelf

SCORES = f"{STATE}/scores.npy"


def for_models(study: Study, models: Models) -> Study:
    """The study's images, under the task and the preparation that the models were trained with."""
    old = Origin.of(models).study
    subset = study.task.model_dump(include={"balance", "most_per_class"})
    settings = {
        "task": old.task.model_copy(update=subset),
        "prepare": old.prepare.model_copy(update={"duplicates": study.prepare.duplicates}),
        "network": old.network,
        "embedder": None,
        "train": old.train.model_copy(update={"seeds": 1}),
        "select": Select(),
        "tune": None,
        "split": Split(kind="all", seed=study.split.seed),
    }
    return study.model_copy(update=settings)


def score(context: Context, prepared: Prepared, models: Models) -> Trained:
    """The models answer as one run, by the mean of their probabilities."""
    folder, files, rows_N = context.folder, context.folder.files, np.arange(len(prepared.cohort))
    finished = folder.finished("train", prepared.key)
    scores_NC = files.read_array(SCORES) if finished else _scores(context, prepared, models)
    called_NC = calls(scores_NC, models.thresholds, models.multiclass)
    run = Predictions(RunId(0, 0, 0), rows_N, prepared.cohort.labels_NC, scores_NC, called_NC)
    if not finished:
        files.write_array(SCORES, scores_NC)
        files.write_table(PREDICTIONS, predictions_table([run], prepared.image_ids, models.classes))
        folder.finish("train", prepared.key, [SCORES, PREDICTIONS])
    return Trained([run], pd.DataFrame(), Conditions.of([]), prepared.key, [models.paths])


def _scores(context: Context, prepared: Prepared, models: Models) -> np.ndarray:
    from cxr_ray.cluster.stream import stream_numbered_rows

    rows = pa.table({"row": range(len(prepared.digests)), "digest": prepared.digests})
    task = partial(_stored_pixels, prepared.stock.pixels)
    request = Request(models.paths)
    scores_NC = np.full((len(rows), len(models.classes)), np.nan)
    with context.terminal.bar("Predicting", len(rows)) as bar:
        for done in stream_numbered_rows(context.cluster, rows, task, Scorer, request):
            scores_NC[done["row"].to_numpy()] = done["scores"].to_pylist()
            context.terminal.device("Prediction", done["hardware"][0].as_py())
            bar.advance(len(done))
    return scores_NC


def _stored_pixels(pixels: Shelf, batch: pa.Table) -> pa.Table:
    return batch.append_column(
        "pixels", pixels_column(list(pixels.get(batch["digest"].to_pylist())[:]))
    )

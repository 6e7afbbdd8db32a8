"""Test predictions: as arrays for each run, and as the long table of `predictions.parquet`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cxr_ray.evaluation.thresholds import Thresholds, decide
from cxr_ray.storage.tables import from_parquet, to_parquet


class RunId(NamedTuple):
    repeat: int = 0
    fold: int = 0
    seed: int = 0

    @property
    def is_first_repeat_and_seed(self) -> bool:
        """Across their folds, the runs of repeat 0 and seed 0 test each image exactly once."""
        return self.repeat == self.seed == 0

    def __str__(self) -> str:
        return f"repeat{self.repeat}-fold{self.fold}-seed{self.seed}"


class Predictions(NamedTuple):
    run_id: RunId
    rows_N: np.ndarray  # the images' rows in the cohort
    labels_NC: np.ndarray  # 1, 0, or -1 for unknown
    scores_NC: np.ndarray
    predicted_NC: np.ndarray  # the decisions, which the file has as `called`
    thresholds_NC: np.ndarray | None = None  # None if they are unknown, or the likeliest class wins

    def take(self, mask_N: np.ndarray) -> "Predictions":
        arrays = {name: x for name, x in self._asdict().items() if isinstance(x, np.ndarray)}
        return self._replace(**{name: values[mask_N] for name, values in arrays.items()})

    @classmethod
    def from_thresholds(
        cls,
        run: RunId,
        rows_N: np.ndarray,
        labels_NC: np.ndarray,
        scores_NC: np.ndarray,
        thresholds: Thresholds,
        multiclass: bool,
    ) -> "Predictions":
        predicted_NC = decide(scores_NC, thresholds, multiclass)
        thresholds_NC = None if thresholds is None else np.broadcast_to(thresholds, scores_NC.shape)
        return cls(run, rows_N, labels_NC, scores_NC, predicted_NC, thresholds_NC)

    @classmethod
    def without_decisions(
        cls, run: RunId, rows_N: np.ndarray, cohort_labels: np.ndarray, scores_NC: np.ndarray
    ) -> "Predictions":
        """Predictions with scores only. `predicted_NC` is a placeholder that is all false."""
        return cls(run, rows_N, cohort_labels[rows_N], scores_NC, np.zeros(scores_NC.shape, bool))


def join_folds(runs: Sequence[Predictions]) -> list[Predictions]:
    """For each repeat and seed, all its folds as one run, which tests each image once."""
    by_training = defaultdict(list)
    for run in runs:
        by_training[run.run_id._replace(fold=0)].append(run[1:5])
    return [
        Predictions(run_id, *map(np.concatenate, zip(*folds, strict=True)))
        for run_id, folds in by_training.items()
    ]


def are_probabilities(runs: Sequence[Predictions]) -> bool:
    """Our own scores always are. Another model's may have any scale."""
    return all(
        run.scores_NC.min() >= 0 and run.scores_NC.max() <= 1 for run in runs if len(run.rows_N)
    )


def mean_over_seeds(runs: Sequence[Predictions]) -> list[Predictions]:
    """For each fold, the mean of its seeds' probabilities, as `predict` averages models."""
    by_fold = defaultdict(list)
    for run in runs:
        by_fold[run.run_id._replace(seed=0)].append(run)
    return [
        seeds[0]._replace(scores_NC=np.mean([run.scores_NC for run in seeds], axis=0))
        for seeds in by_fold.values()
    ]


def predictions_to_parquet(
    runs: Sequence[Predictions], image_ids: pa.Array, classes: Sequence[str]
) -> bytes:
    """Rows are ordered by run, then class, then image. `predictions_from_parquet` needs that."""
    tables = []
    for run in runs:
        count = len(run.rows_N)
        shared = {
            key: pa.array(np.full(count, n, np.int32)) for key, n in run.run_id._asdict().items()
        }
        shared["image_id"] = image_ids.take(run.rows_N)
        for column, name in enumerate(classes):
            labels_N = run.labels_NC[:, column]
            of_class = {
                "class": pa.repeat(name, count),
                "label": pa.array(labels_N, mask=labels_N < 0),
                "score": run.scores_NC[:, column],
                "called": run.predicted_NC[:, column],
                "threshold": pa.nulls(count, pa.float64())
                if run.thresholds_NC is None
                else run.thresholds_NC[:, column].astype(float),
            }
            tables.append(pa.table(shared | of_class))
    return to_parquet(pa.concat_tables(tables))


def predictions_from_parquet(
    data: bytes, image_ids: pa.Array, class_count: int
) -> list[Predictions]:
    """Read one `Predictions` for each run. The list is empty if the study has no test set."""

    def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
        """One run's values, with a row for each image and a column for each class."""
        return column.to_numpy().reshape(class_count, -1).T

    table = from_parquet(data, read_dictionary=["image_id", "class"])
    run_ids_N3 = np.column_stack([table[name].to_numpy() for name in RunId._fields])
    starts_a_run_N = np.ones(len(table), dtype=bool)
    starts_a_run_N[1:] = (run_ids_N3[1:] != run_ids_N3[:-1]).any(axis=1)
    runs = []
    for start, end in pairwise([*np.flatnonzero(starts_a_run_N), len(table)]):
        rows = table.slice(start, end - start)
        ids_of_first_class = rows["image_id"][: len(rows) // class_count].cast(pa.string())
        has_thresholds = "threshold" in rows.column_names and not rows["threshold"].null_count
        predictions = Predictions(
            run_id=RunId(*run_ids_N3[start].tolist()),
            rows_N=pc.index_in(ids_of_first_class, image_ids).to_numpy(),
            labels_NC=to_matrix(rows["label"].fill_null(-1)),
            scores_NC=to_matrix(rows["score"]),
            predicted_NC=to_matrix(rows["called"]),
            thresholds_NC=to_matrix(rows["threshold"]) if has_thresholds else None,
        )
        runs.append(predictions)
    return runs

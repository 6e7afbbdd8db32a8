"""One run's test predictions as arrays, and all runs' as the long table that users get."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa


class RunId(NamedTuple):
    repeat: int
    fold: int
    seed: int

    @property
    def is_first(self) -> bool:
        """Of the first repeat and seed, whose folds test each image once."""
        return self.repeat == self.seed == 0

    def __str__(self) -> str:
        return f"repeat{self.repeat}-fold{self.fold}-seed{self.seed}"


class Predictions(NamedTuple):
    run: RunId
    rows_N: np.ndarray  # the images' places in the cohort
    labels_NC: np.ndarray
    scores_NC: np.ndarray
    called_NC: np.ndarray

    @classmethod
    def of_scores(
        cls, run: RunId, rows_N: np.ndarray, labels_NC: np.ndarray, scores_NC: np.ndarray
    ) -> "Predictions":
        """Without thresholds, from all the cohort's labels."""
        return cls(run, rows_N, labels_NC[rows_N], scores_NC, np.zeros(scores_NC.shape, dtype=bool))


def predictions_table(
    runs: Sequence[Predictions], image_ids: pa.Array, classes: Sequence[str]
) -> pa.Table:
    """A record batch per run and class, so that every class shares the run's image ids."""
    tables = []
    for run in runs:
        count = len(run.rows_N)
        shared = {
            name: pa.array(np.full(count, n, np.int32)) for name, n in run.run._asdict().items()
        }
        shared["image_id"] = image_ids.take(run.rows_N)
        for column, name in enumerate(classes):
            labels_N = run.labels_NC[:, column]
            own = {
                "class": pa.repeat(name, count),
                "label": pa.array(labels_N, mask=labels_N < 0),
                "score": run.scores_NC[:, column],
                "called": run.called_NC[:, column],
            }
            tables.append(pa.table(shared | own))
    return pa.concat_tables(tables)

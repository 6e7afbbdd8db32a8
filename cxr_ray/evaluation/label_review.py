"""The labels most likely to be wrong: those that a model which never saw them disputes most."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from cxr_ray.catalog.task import has_both_labels
from cxr_ray.evaluation.predictions import Predictions, are_probabilities
from cxr_ray.evaluation.reliability import fit_logistic

# A class lists this many labels, or this share of them if that is more.
LISTED_LABELS = 2000
LISTED_SHARE = 0.1
FIELDS_TO_FIND_AN_IMAGE = ["patient", "exam", "date"]  # in the hospital's own systems


def rank_labels(
    runs: Sequence[Predictions], images: pd.DataFrame, classes: Sequence[str]
) -> pd.DataFrame:
    """The table of label_review.csv. An image's score is its mean over the repeats and seeds."""
    rows_N = np.concatenate([run.rows_N for run in runs])
    is_probability = are_probabilities(runs)
    tables = []
    for column, name in enumerate(classes):
        values = {
            "label": np.concatenate([run.labels_NC[:, column] for run in runs]),
            "score": np.concatenate([run.scores_NC[:, column] for run in runs]),
        }
        table = pd.DataFrame(values).groupby(rows_N).mean().query("label >= 0")
        probabilities = table["score"] if is_probability else _as_probabilities(table)
        doubt = (table["label"] - probabilities).abs().sort_values(ascending=False, kind="stable")
        table = table.loc[doubt.index[: max(LISTED_LABELS, round(LISTED_SHARE * len(table)))]]
        columns = {
            "image_id": images["image_id"].to_numpy(object)[table.index],
            "class": name,
            "label": table["label"].to_numpy(int),
            "score": table["score"].to_numpy(),
            "rank": np.arange(1, len(table) + 1),
        }
        for field, values_N in images.filter(FIELDS_TO_FIND_AN_IMAGE).items():
            columns[field] = values_N.to_numpy(object)[table.index]
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _as_probabilities(table: pd.DataFrame) -> np.ndarray:
    """A doubtful positive and a doubtful negative can be compared only as probabilities."""
    labels_N, ranks_N = table["label"].to_numpy(), table["score"].rank(pct=True).to_numpy()
    if not has_both_labels(labels_N):
        return ranks_N
    inputs_N2 = np.column_stack([ranks_N, np.ones(len(table))])
    return expit(inputs_N2 @ fit_logistic(labels_N, inputs_N2, 0 * ranks_N).coefficients_K)

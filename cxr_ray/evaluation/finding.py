"""One class over all the runs, and its figures on any part of the test images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cxr_ray.evaluation.draws import Draws
from cxr_ray.evaluation.metrics import THREADS, ranked_pairs, totals
from cxr_ray.evaluation.predictions import Predictions

LEAST_GROUPS = 10  # with positives, and with negatives, before a figure is judged
LEFT_OUT = -1


class Counts(NamedTuple):
    positives: int
    negatives: int
    positive_groups: int
    negative_groups: int


@dataclass(frozen=True)
class Finding:
    runs: Sequence[Predictions]
    column: int
    draws: Draws
    _aurocs: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @cached_property
    def labels_N(self) -> np.ndarray:
        """Unknown also for an image that no run tests."""
        labels_N = np.full(len(self.draws.groups_N), -1, dtype=np.int8)
        for run in self.runs:
            labels_N[run.rows_N] = run.labels_NC[:, self.column]
        return labels_N

    def counts(self, part_N: np.ndarray) -> Counts:
        groups = [self.draws.groups_N[part_N & (self.labels_N == label)] for label in (1, 0)]
        return Counts(*map(len, groups), *(len(np.unique(some)) for some in groups))

    def judgeable(self, strata_N: np.ndarray, least: int = LEAST_GROUPS) -> np.ndarray:
        """The same strata, with those that are too small left out."""
        large = [
            stratum
            for stratum in np.unique(strata_N)
            if min(self.counts(strata_N == stratum)[2:]) >= least
        ]
        return np.where(np.isin(strata_N, large), strata_N, LEFT_OUT)

    def auroc(self, strata_N: np.ndarray, scores_N: np.ndarray | None = None) -> np.ndarray:
        """By runs and draws, over the pairs inside each stratum. By default, the model's."""
        # With one source, several of the audit's figures are the same one.
        key = (
            hash(strata_N.astype(np.int64).tobytes()),
            scores_N is None or hash(scores_N.tobytes()),
        )
        if key not in self._aurocs:
            self._aurocs[key] = self._auroc(strata_N, scores_N)
        return self._aurocs[key]

    def _auroc(self, strata_N: np.ndarray, scores_N: np.ndarray | None) -> np.ndarray:
        groups_N, weights_GD = self.draws

        def pairs(run: Predictions) -> np.ndarray:
            pairs_2D = np.zeros((2, weights_GD.shape[1]))
            rows, labels = run.rows_N, run.labels_NC[:, self.column]
            scores = run.scores_NC[:, self.column] if scores_N is None else scores_N[rows]
            strata = np.where(labels < 0, LEFT_OUT, strata_N[rows])
            for stratum in np.intersect1d(strata[labels == 1], strata[labels == 0]):
                if stratum != LEFT_OUT:
                    here = strata == stratum
                    pairs_2D += ranked_pairs(
                        labels[here] == 1, scores[here], groups_N[rows[here]], weights_GD
                    )
            return pairs_2D

        with ThreadPoolExecutor(THREADS) as pool:
            pairs_R2D = np.stack(list(pool.map(pairs, self.runs)))
        return _share(pairs_R2D[:, 0], pairs_R2D[:, 1])

    def error_rates(self, part_N: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By runs and draws: the positives that are missed, and the negatives that are called."""
        groups_N, weights_GD = self.draws
        cells = []
        for run in self.runs:
            labels, called = run.labels_NC[:, self.column], run.called_NC[:, self.column]
            here = part_N[run.rows_N] & (labels >= 0)
            bins = (2 * labels + called)[here]
            cells.append(totals(bins, 4, groups_N[run.rows_N[here]], weights_GD))
        tn, fp, fn, tp = np.stack(cells, axis=1).astype(float)
        return _share(fn, fn + tp), _share(fp, fp + tn)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0)

"""One class's predictions in all the runs, and its figures on any part of the test images.

AUROC here is stratified. `strata_N` has a number for each image, such as that of its site, and only
pairs of a positive and a negative with the same number count. Images with `EXCLUDED` never count.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from cxr_ray.evaluation.bootstrap import BootstrapSamples, pseudo_counts, times_tested
from cxr_ray.evaluation.metrics import THREADS, rank_scores, weighted_counts
from cxr_ray.evaluation.predictions import Predictions

# A figure is judged only with this many positive groups, and as many negative ones.
MIN_GROUPS = 10
EXCLUDED = -1


class LabelCounts(NamedTuple):
    positives: int
    negatives: int
    positive_groups: int
    negative_groups: int


class ClassPredictions:
    def __init__(self, runs: Sequence[Predictions], column: int, samples: BootstrapSamples) -> None:
        self.runs = runs
        self.column = column
        self.samples = samples
        self.labels_N = np.full(len(samples.groups_N), -1, np.int8)  # -1 also if no run tests it
        for run in runs:
            self.labels_N[run.rows_N] = run.labels_NC[:, column]
        self._known_aurocs: dict[tuple[int, int], np.ndarray] = {}

    def counts(self, mask_N: np.ndarray) -> LabelCounts:
        positive = self.samples.groups_N[mask_N & (self.labels_N == 1)]
        negative = self.samples.groups_N[mask_N & (self.labels_N == 0)]
        return LabelCounts(len(positive), len(negative), len(set(positive)), len(set(negative)))

    def large_strata(self, strata_N: np.ndarray, min_groups: int = MIN_GROUPS) -> np.ndarray:
        """The same strata, with those that are too small to judge set to `EXCLUDED`."""
        large = []
        for stratum in np.unique(strata_N):
            counts = self.counts(strata_N == stratum)
            if min(counts.positive_groups, counts.negative_groups) >= min_groups:
                large.append(stratum)
        return np.where(np.isin(strata_N, large), strata_N, EXCLUDED)

    def auroc(self, strata_N: np.ndarray, scores_N: np.ndarray | None = None) -> np.ndarray:
        """For each run and sample. `scores_N` takes the place of the model's scores."""
        # With only one site, the audit asks for the same figure several times.
        scores_key = 0 if scores_N is None else hash(scores_N.tobytes())
        key = (hash(strata_N.astype(np.int64).tobytes()), scores_key)
        if key not in self._known_aurocs:
            with ThreadPoolExecutor(THREADS) as pool:
                by_run = pool.map(partial(self._auroc_of_run, strata_N, scores_N), self.runs)
                self._known_aurocs[key] = np.stack(list(by_run))
        return self._known_aurocs[key]

    def error_rates(self, mask_N: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The false negative rate and the false positive rate, in one row with all the samples.

        The folds' counts are pooled, since a small subgroup has few images in any one fold.
        """
        groups_N, weights_GD = self.samples
        counts = []
        for run in self.runs:
            labels = run.labels_NC[:, self.column]
            wanted = mask_N[run.rows_N] & (labels >= 0)
            cells = (2 * labels + run.predicted_NC[:, self.column])[wanted]
            counts.append(weighted_counts(cells, 4, groups_N[run.rows_N[wanted]], weights_GD))
        counts_4D = np.sum(counts, axis=0, dtype=float) / times_tested(self.runs)
        has_label_41 = counts_4D[:, 0].reshape(2, 2).any(axis=1).repeat(2)[:, None]
        # Two subgroups that are compared need different pseudo-counts.
        extra_4D = pseudo_counts(self.samples, seed=int(np.flatnonzero(mask_N).sum()))
        tn, fp, fn, tp = (counts_4D + extra_4D * has_label_41)[:, None]
        return _ratio(fn, fn + tp), _ratio(fp, fp + tn)

    def _auroc_of_run(
        self, strata_N: np.ndarray, scores_N: np.ndarray | None, run: Predictions
    ) -> np.ndarray:
        groups_N, weights_GD = self.samples
        labels = run.labels_NC[:, self.column]
        scores = run.scores_NC[:, self.column] if scores_N is None else scores_N[run.rows_N]
        strata = np.where(labels < 0, EXCLUDED, strata_N[run.rows_N])
        pairs_D, misordered_D = np.zeros((2, weights_GD.shape[1]))
        for stratum in set(np.intersect1d(strata[labels == 1], strata[labels == 0])) - {EXCLUDED}:
            rows = strata == stratum
            groups = groups_N[run.rows_N[rows]]
            label_counts_2D = weighted_counts(labels[rows], 2, groups, weights_GD)
            pairs_D += label_counts_2D.prod(axis=0, dtype=float)
            ranking = rank_scores(labels[rows] == 1, scores[rows], groups, weights_GD)
            misordered_D += ranking.misordered_pairs_D
        return _ratio(pairs_D - misordered_D, pairs_D)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0)

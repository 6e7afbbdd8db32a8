"""VarPEDIS: Variation Preserving Equally Distributed Image Selection (the paper's Algorithm 1)."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cxr_ray.cohort.cohort import rarest_finding
from cxr_ray.cohort.similarity import cosine_similarity
from cxr_ray.study.settings import Select

NO_BUCKET = -1


class Selection(NamedTuple):
    selected_N: np.ndarray
    similarity_N: np.ndarray  # to the class's centroid, or NaN
    bucket_N: np.ndarray  # from the least similar, or NO_BUCKET
    discarded_N: np.ndarray  # by the threshold

    @classmethod
    def of_nothing(cls, count: int) -> "Selection":
        return cls(
            np.zeros(count, dtype=bool),
            np.full(count, np.nan, dtype=np.float32),
            np.full(count, NO_BUCKET, dtype=np.int32),
            np.zeros(count, dtype=bool),
        )


def select_in_class(embeddings_ND: np.ndarray, rule: Select, rng: np.random.Generator) -> Selection:
    """Algorithm 1, for one class."""
    count = len(embeddings_ND)
    selected, similarity, bucket, discarded = result = Selection.of_nothing(count)
    centroid_D = embeddings_ND.mean(axis=0, dtype=np.float64)
    similarity[:] = cosine_similarity(embeddings_ND, centroid_D)
    if count <= rule.keep_all_up_to:
        selected[:] = True
        return result

    discarded[:] = similarity <= rule.threshold
    kept = np.flatnonzero(~discarded)
    if len(kept) <= rule.buckets * rule.per_bucket:
        selected[kept] = True
        return result

    # Lots go to images, not to ranks, so that a GPU's rounding does not redraw a whole bucket.
    lots_N = rng.permutation(count)
    kept = kept[np.argsort(similarity[kept], kind="stable")]
    ends = bucket_ends(similarity[kept], rule.buckets, rule.min_bucket)
    for number, members in enumerate(np.split(kept, ends[:-1])):
        bucket[members] = number
        selected[members[np.argsort(lots_N[members])[: rule.per_bucket]]] = True
    return result


def bucket_ends(ascending: np.ndarray, buckets: int, min_bucket: int) -> list[int]:
    """Where each bucket ends. They have equal widths, except where one must widen to be full.

    Going up from the least similar end, a short bucket moves its upper edge until it is full, and
    the rest of the range is divided equally again. Each leaves enough for those after it.
    """
    count = len(ascending)
    least = min(min_bucket, count // buckets)
    ends, end, lower = [], 0, float(ascending[0])
    for left in range(buckets, 1, -1):
        upper = lower + (float(ascending[-1]) - lower) / left
        natural = int(np.searchsorted(ascending, np.float64(upper), side="right"))
        end = min(max(natural, end + least), count - (left - 1) * least)
        lower = upper if end == natural else float(ascending[end - 1])
        ends.append(end)
    return [*ends, count]


def select_by_class(
    embeddings_ND: np.ndarray,
    classes_N: np.ndarray,
    candidates_N: np.ndarray,
    rule: Select,
    rng: np.random.Generator,
) -> Selection:
    """Select among the candidates. The other rows' embeddings are never read."""
    result = Selection.of_nothing(len(classes_N))
    for name in np.unique(classes_N[candidates_N]):
        rows = np.flatnonzero(candidates_N & (classes_N == name))
        for whole, part in zip(
            result, select_in_class(embeddings_ND[rows], rule, rng), strict=True
        ):
            whole[rows] = part
    return result


def varpedis(embeddings: ArrayLike, labels: ArrayLike, *, seed: int = 0, **rule: Any) -> np.ndarray:
    """Select a varied subset of any data, and return its row numbers in ascending order.

    `embeddings` has a row per item. `labels` has a class per item, or a row of 0 and 1 per item,
    which then counts for its rarest class. The other keywords are a study's `select` settings:
    `threshold`, `buckets`, `min_bucket`, `per_bucket` and `keep_all_up_to`.
    """
    settings = Select(method="varpedis", **rule)
    embeddings_ND, classes_N = np.ascontiguousarray(embeddings, np.float32), np.asarray(labels)
    if (
        embeddings_ND.ndim != 2
        or classes_N.ndim not in (1, 2)
        or len(classes_N) != len(embeddings_ND)
    ):
        raise ValueError(
            f"expected a row of embeddings per label, got shapes {embeddings_ND.shape} and "
            f"{classes_N.shape}"
        )
    if not np.isfinite(embeddings_ND).all():
        raise ValueError("the embeddings hold NaN or infinity")
    if classes_N.ndim == 2:
        classes_N = rarest_finding(classes_N) if classes_N.shape[1] > 1 else classes_N[:, 0]
    codes_N, _ = pd.factorize(classes_N, sort=True)
    if (codes_N < 0).any():
        raise ValueError(f"row {codes_N.argmin()} has no label")

    # Rows go in the order of their content, so that the order in which they came cannot matter.
    order = np.argsort(embeddings_ND.view(f"V{4 * embeddings_ND.shape[1]}").ravel(), kind="stable")
    everything_N, rng = np.ones(len(order), dtype=bool), np.random.default_rng(seed)
    selection = select_by_class(embeddings_ND[order], codes_N[order], everything_N, settings, rng)
    return np.sort(order[selection.selected_N])

"""VarPEDIS: Variation Preserving Equally Distributed Image Selection (the paper's Algorithm 1)."""

import math

import numpy as np

from cxr_ray.cohort.chosen import Selection
from cxr_ray.cohort.prototypes import prototypes
from cxr_ray.cohort.similarity import MEASURES
from cxr_ray.study.settings import Select


def select_in_class(embeddings_ND: np.ndarray, rule: Select, rng: np.random.Generator) -> Selection:
    """Algorithm 1, for one class."""
    count = len(embeddings_ND)
    selected, similarity, bucket, discarded = result = Selection.of_nothing(count)
    prototypes_PD, measure = prototypes(embeddings_ND, rule, rng), MEASURES[rule.similarity]
    similarity[:] = np.max([measure(embeddings_ND, one_D) for one_D in prototypes_PD], axis=0)
    if count <= rule.kept_whole:
        selected[:] = True
        return result

    ascending = np.argsort(similarity, kind="stable")
    below = (
        (similarity <= rule.threshold).sum()
        if rule.quantile is None
        else int(rule.quantile * count)
    )
    discarded[ascending[:below]], kept = True, ascending[below:]
    if len(kept) <= rule.per_class:
        selected[kept] = True
        return result

    # Lots go to images, not to ranks, so that a GPU's rounding does not redraw a whole bucket.
    lots_N, turns_N = rng.permutation(count), np.full(count, np.inf)
    share = math.ceil(rule.per_class / rule.buckets)
    ends = bucket_ends(similarity[kept], rule.buckets, share if rule.budget else rule.min_bucket)
    for number, members in enumerate(np.split(kept, ends[:-1])):
        bucket[members] = number
        turns_N[members[np.argsort(lots_N[members])]] = np.arange(len(members))
    if rule.budget:  # the buckets take turns until it is spent
        selected[np.lexsort((lots_N, turns_N))[: rule.budget]] = True
    else:
        selected[:] = turns_N < share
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

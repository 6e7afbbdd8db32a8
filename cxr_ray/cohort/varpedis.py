"""VarPEDIS: Variation Preserving Equally Distributed Image Selection (the paper's Algorithm 1)."""

import math
from typing import NamedTuple

import numpy as np

from cxr_ray.cohort.prototypes import find_prototypes
from cxr_ray.cohort.similarity import SIMILARITY_MEASURES
from cxr_ray.study.settings import SelectSettings

NO_BUCKET = -1


class Selection(NamedTuple):
    """Which images are selected. The other fields explain why, and only VarPEDIS fills them."""

    selected_N: np.ndarray
    similarity_N: np.ndarray  # to the nearest prototype of the image's class, or NaN
    bucket_N: np.ndarray  # counted from the least similar, or NO_BUCKET
    discarded_N: np.ndarray  # below the threshold

    @classmethod
    def empty(cls, count: int) -> "Selection":
        similarity_N = np.full(count, np.nan, np.float32)
        bucket_N = np.full(count, NO_BUCKET, np.int32)
        return cls(np.zeros(count, bool), similarity_N, bucket_N, np.zeros(count, bool))


def select_in_class(
    embeddings_ND: np.ndarray, settings: SelectSettings, rng: np.random.Generator
) -> Selection:
    """Discard the images least like the class, and draw evenly from buckets of similarity."""
    count = len(embeddings_ND)
    result = Selection.empty(count)
    measure = SIMILARITY_MEASURES[settings.similarity]
    prototypes = find_prototypes(embeddings_ND, settings, rng)
    result.similarity_N[:] = np.max([measure(embeddings_ND, one_D) for one_D in prototypes], axis=0)
    if count <= settings.keep_all_limit:
        result.selected_N[:] = True
        return result

    if settings.quantile is None:
        discard_count = int((result.similarity_N <= settings.threshold).sum())
    else:
        discard_count = int(settings.quantile * count)
    discarded, kept = np.split(np.argsort(result.similarity_N, kind="stable"), [discard_count])
    result.discarded_N[discarded] = True
    if len(kept) <= settings.per_class:
        result.selected_N[kept] = True
        return result

    per_bucket = math.ceil(settings.per_class / settings.buckets)
    min_bucket = per_bucket if settings.budget else settings.min_bucket
    ends = bucket_ends(result.similarity_N[kept], settings.buckets, min_bucket)
    # The order is drawn for images and not for ranks, so a GPU's rounding cannot redraw a bucket.
    random_order_N = rng.permutation(count)
    rank_in_bucket_N = np.full(count, np.inf)
    for number, members in enumerate(np.split(kept, ends[:-1])):
        result.bucket_N[members] = number
        rank_in_bucket_N[members[np.argsort(random_order_N[members])]] = np.arange(len(members))
    if settings.budget:  # Take one image from each bucket in turn, until the budget is spent.
        result.selected_N[np.lexsort((random_order_N, rank_in_bucket_N))[: settings.budget]] = True
    else:
        result.selected_N[:] = rank_in_bucket_N < per_bucket
    return result


def bucket_ends(ascending: np.ndarray, buckets: int, min_bucket: int) -> list[int]:
    """The index at which each bucket ends. Buckets have equal widths, unless one is too small.

    Buckets are made from the least similar end. One that is too small is widened until it holds
    `min_bucket` images, and the rest of the range is divided equally again. Each bucket leaves
    enough images for those after it.
    """
    count = len(ascending)
    min_bucket = min(min_bucket, count // buckets)
    ends = [0]
    lower = float(ascending[0])
    for remaining in range(buckets, 1, -1):
        upper = lower + (float(ascending[-1]) - lower) / remaining
        end_by_width = int(np.searchsorted(ascending, np.float64(upper), side="right"))
        end = min(max(end_by_width, ends[-1] + min_bucket), count - (remaining - 1) * min_bucket)
        lower = upper if end == end_by_width else float(ascending[end - 1])
        ends.append(end)
    return [*ends[1:], count]

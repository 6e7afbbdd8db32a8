"""Finding copies among many images. FAISS proposes pairs, and comparing pixels confirms them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cxr_ray.cohort import copy_candidates
from cxr_ray.cohort.copy_candidates import Descriptors
from cxr_ray.imaging.copy_detection import descriptor, detail_correlation

SEARCH_VERSION = 2  # Raise it when the search may find other pairs, to invalidate stored ones.
MIN_CORRELATION = 0.82
# One patient's images stay in one fold, so a missed copy among them cannot leak. Mistaking a
# follow-up image for a copy would be worse, so the limit is higher.
MIN_CORRELATION_WITHIN_A_PATIENT = 0.95
MIN_PARTS = 16
MIN_ROWS_PER_PART = 256
MAX_ROWS_PER_PART = 2048
# `map_parts(function, shared, parts)` yields `function(shared, part)` for each part in order. It
# may spread the calls over many machines.
MapParts = Callable[[Callable[[Any, Any], Any], Any, Sequence[Any]], Iterable[Any]]


def map_in_this_process(
    function: Callable[[Any, Any], Any], shared: Any, parts: Sequence[Any]
) -> Iterable[Any]:
    return map(partial(function, shared), parts)


def find_copies(
    thumbnails: Any,
    patients_N: np.ndarray,
    queries: int | None = None,
    map_parts: MapParts = map_in_this_process,
) -> Iterator[tuple[float, np.ndarray]]:
    """Yields, step by step, the share of the work just done and the pairs of copies found in it.

    `thumbnails` is indexed with arrays of rows. With `queries=100`, only the copies of the first
    100 images are looked for, though among all the images.
    """
    rows = np.arange(len(patients_N))
    descriptors_ND = np.concatenate(list(map_parts(_describe, thumbnails, _parts(rows))))
    descriptors = Descriptors.normalised(descriptors_ND, patients_N)
    del descriptors_ND
    if len(rows) > copy_candidates.MAX_IMAGES_FOR_EXACT_SEARCH:
        (index,) = map_parts(copy_candidates.build_index, descriptors, [0])
        descriptors = descriptors._replace(serialised_index=index)
    neighbours = []
    query_parts = _parts(rows[:queries])
    for found in map_parts(copy_candidates.find_neighbours, descriptors, query_parts):
        neighbours.append(found)
        yield 0.5 / len(query_parts), np.empty((0, 2), int)
    candidate_parts = _parts(copy_candidates.candidate_pairs(neighbours, len(rows)))
    for pairs_P2 in map_parts(_confirm, (thumbnails, patients_N), candidate_parts):
        yield 0.5 / len(candidate_parts), pairs_P2


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    size = min(max(len(rows) // MIN_PARTS, MIN_ROWS_PER_PART), MAX_ROWS_PER_PART)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _describe(thumbnails: Any, rows: np.ndarray) -> np.ndarray:
    cv2.setNumThreads(1)
    return np.stack(list(map(descriptor, thumbnails[rows])))


def _confirm(shared: tuple[Any, np.ndarray], candidates_P3: np.ndarray) -> np.ndarray:
    """The pairs whose fine detail matches."""
    cv2.setNumThreads(1)
    thumbnails, patients_N = shared
    first_P, second_P, is_mirrored_P = candidates_P3.T
    correlations = [
        detail_correlation(first, np.fliplr(second) if is_mirrored else second)
        for first, second, is_mirrored in zip(
            thumbnails[first_P], thumbnails[second_P], is_mirrored_P, strict=True
        )
    ]
    same_patient_P = patients_N[first_P] == patients_N[second_P]
    limits_P = np.where(same_patient_P, MIN_CORRELATION_WITHIN_A_PATIENT, MIN_CORRELATION)
    return candidates_P3[np.array(correlations) >= limits_P, :2]


def join_names(names_N: np.ndarray, pairs_P2: np.ndarray) -> np.ndarray:
    """Merge the names that pairs of rows connect, keeping the first in alphabetical order.

    The names `a, b, b, c` and the pair of rows `(0, 1)` give `a, a, a, c`.
    """
    codes_N, names = pd.factorize(names_N, sort=True)
    ends = tuple(codes_N[pairs_P2].T)
    links = coo_array((np.ones(len(pairs_P2)), ends), shape=(len(names), len(names)))
    _, components = connected_components(links, directed=False)
    _, first_codes = np.unique(components, return_index=True)
    return names[first_codes[components[codes_N]]]

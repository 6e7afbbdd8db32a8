"""Finding copies among many images. FAISS proposes a few for each, and their pixels decide."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import isqrt

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cxr_ray.cohort.faiss_device import on_best_device
from cxr_ray.imaging.copy_detection import descriptor, detail_correlation

MIN_CORRELATION = 0.82
# One patient's images cannot leak across a split, so there it is worse to lose a follow-up image.
MIN_CORRELATION_WITHIN_A_PATIENT = 0.95
NEIGHBOURS = 8
MAX_IMAGES_FOR_EXACT_SEARCH = 150_000  # Beyond this, it would cost over 3 ms for each image.
PAIRS_PER_STEP = 2048


def find_copies(
    thumbnail_of: Callable[[int], np.ndarray],
    patients_N: np.ndarray,
    threads: int = 1,
    queries: int | None = None,
) -> Iterator[tuple[float, np.ndarray]]:
    """Yields, step by step, the share of the work just done and the pairs of copies found in it.

    With `queries`, only that many of the first images look for their copies, though among all.
    """

    def correlation(candidate_3: np.ndarray) -> float:
        first, second, is_mirrored = candidate_3
        other = np.fliplr(thumbnail_of(second)) if is_mirrored else thumbnail_of(second)
        return detail_correlation(thumbnail_of(first), other)

    rows = range(len(patients_N))
    descriptors_ND = np.stack([descriptor(thumbnail_of(row)) for row in rows])
    mirrored_QD = np.stack([descriptor(np.fliplr(thumbnail_of(row))) for row in rows[:queries]])
    candidates_P3 = candidate_pairs(descriptors_ND, mirrored_QD, patients_N)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(candidates_P3), PAIRS_PER_STEP):
            step_P3 = candidates_P3[start : start + PAIRS_PER_STEP]
            scores_P = np.array(list(pool.map(correlation, step_P3)))
            same_patient_P = patients_N[step_P3[:, 0]] == patients_N[step_P3[:, 1]]
            limits_P = np.where(same_patient_P, MIN_CORRELATION_WITHIN_A_PATIENT, MIN_CORRELATION)
            yield len(step_P3) / len(candidates_P3), step_P3[scores_P >= limits_P, :2]


def candidate_pairs(
    descriptors_ND: np.ndarray, mirrored_QD: np.ndarray, patients_N: np.ndarray
) -> np.ndarray:
    """Pair each of the first Q images with its very nearest, and its nearest of other patients.

    `mirrored_QD` describes those images' mirror images. A row of the result has the rows of two
    images, and 1 if one of them must be mirrored to match the other.
    """
    nearest_QK, is_mirrored_QK = _nearest_rows(descriptors_ND, mirrored_QD)
    own_row_Q1 = np.arange(len(nearest_QK))[:, None]
    other_image_QK = (nearest_QK >= 0) & (nearest_QK != own_row_Q1)
    other_patient_QK = other_image_QK & (patients_N[nearest_QK] != patients_N[own_row_Q1])
    wanted_QK = other_patient_QK & (other_patient_QK.cumsum(axis=1) <= NEIGHBOURS)
    wanted_QK |= other_image_QK & (other_image_QK.cumsum(axis=1) == 1)
    rows, ranks = np.nonzero(wanted_QK)
    pairs_P2 = np.sort(np.column_stack([rows, nearest_QK[rows, ranks]]), axis=1)
    return np.unique(np.column_stack([pairs_P2, is_mirrored_QK[rows, ranks]]), axis=0)


def _nearest_rows(
    descriptors_ND: np.ndarray, mirrored_QD: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows nearest to each image or to its mirror image, and which of the two they match."""
    import faiss

    count, dimensions = descriptors_ND.shape
    mean_D = descriptors_ND.mean(axis=0)  # What all chests share is no help.
    centred_ND, mirrored_QD = descriptors_ND - mean_D, mirrored_QD - mean_D
    faiss.normalize_L2(centred_ND)
    faiss.normalize_L2(mirrored_QD)
    index_type = "Flat" if count <= MAX_IMAGES_FOR_EXACT_SEARCH else f"IVF{isqrt(count)},Flat"
    index = faiss.index_factory(dimensions, index_type, faiss.METRIC_INNER_PRODUCT)
    if index_type != "Flat":
        faiss.extract_index_ivf(index).nprobe = 32
    index = on_best_device(index)
    index.train(centred_ND)
    index.add(centred_ND)
    # It asks for more than it needs, since the nearest are often the patient's own other images.
    wanted = min(count, 8 * NEIGHBOURS)
    similarities_QK, rows_QK = index.search(centred_ND[: len(mirrored_QD)], wanted)
    mirrored_similarities_QK, mirrored_rows_QK = index.search(mirrored_QD, wanted)
    order_QK = np.argsort(-np.hstack([similarities_QK, mirrored_similarities_QK]), kind="stable")
    nearest_QK = np.take_along_axis(np.hstack([rows_QK, mirrored_rows_QK]), order_QK, axis=1)
    return nearest_QK, order_QK >= wanted


def join_names(names_N: np.ndarray, pairs_P2: np.ndarray) -> np.ndarray:
    """Give the rows of each pair, and all rows named like either, the first of their names."""
    codes_N, names = pd.factorize(names_N, sort=True)
    ends = tuple(codes_N[pairs_P2].T)
    links = coo_array((np.ones(len(pairs_P2)), ends), shape=(len(names), len(names)))
    _, components = connected_components(links, directed=False)
    _, first_codes = np.unique(components, return_index=True)
    return names[first_codes[components[codes_N]]]

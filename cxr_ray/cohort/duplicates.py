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
MAX_IMAGES_FOR_EXACT_SEARCH = 150_000  # Beyond this, it would cost over 4 ms for each image.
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
    descriptors_ND = np.stack([descriptor(thumbnail_of(row)) for row in range(len(patients_N))])
    candidates_P2 = candidate_pairs(descriptors_ND, patients_N, queries)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(candidates_P2), PAIRS_PER_STEP):
            pairs = candidates_P2[start : start + PAIRS_PER_STEP]
            scores = list(
                pool.map(lambda pair: detail_correlation(*map(thumbnail_of, pair)), pairs)
            )
            same_patient = patients_N[pairs[:, 0]] == patients_N[pairs[:, 1]]
            limits = np.where(same_patient, MIN_CORRELATION_WITHIN_A_PATIENT, MIN_CORRELATION)
            yield len(pairs) / len(candidates_P2), pairs[np.array(scores) >= limits]


def candidate_pairs(
    descriptors_ND: np.ndarray, patients_N: np.ndarray, queries: int | None = None
) -> np.ndarray:
    """Pairs of rows: each image with its very nearest, and with its nearest of other patients."""
    import faiss

    count, dimensions = descriptors_ND.shape
    centred_ND = descriptors_ND - descriptors_ND.mean(axis=0)  # What all chests share is no help.
    faiss.normalize_L2(centred_ND)
    index_type = "Flat" if count <= MAX_IMAGES_FOR_EXACT_SEARCH else f"IVF{isqrt(count)},Flat"
    index = faiss.index_factory(dimensions, index_type, faiss.METRIC_INNER_PRODUCT)
    if index_type != "Flat":
        faiss.extract_index_ivf(index).nprobe = 32
    index = on_best_device(index)
    index.train(centred_ND)
    index.add(centred_ND)
    # It asks for more than it needs, since the nearest are often the patient's own other images.
    _, nearest_QK = index.search(centred_ND[:queries], min(count, 8 * NEIGHBOURS))
    other_patient_QK = (nearest_QK >= 0) & (patients_N[nearest_QK] != patients_N[:queries, None])
    wanted_QK = other_patient_QK & (other_patient_QK.cumsum(axis=1) <= NEIGHBOURS)
    own_row_Q1 = np.arange(len(nearest_QK))[:, None]
    wanted_QK[:, :2] |= (nearest_QK[:, :2] >= 0) & (nearest_QK[:, :2] != own_row_Q1)
    rows, ranks = np.nonzero(wanted_QK)
    return np.unique(np.sort(np.column_stack([rows, nearest_QK[rows, ranks]]), axis=1), axis=0)


def join_names(names_N: np.ndarray, pairs_P2: np.ndarray) -> np.ndarray:
    """Give the rows of each pair, and all rows named like either, the first of their names."""
    codes_N, names = pd.factorize(names_N, sort=True)
    ends = tuple(codes_N[pairs_P2].T)
    links = coo_array((np.ones(len(pairs_P2)), ends), shape=(len(names), len(names)))
    _, components = connected_components(links, directed=False)
    _, first_codes = np.unique(components, return_index=True)
    return names[first_codes[components[codes_N]]]

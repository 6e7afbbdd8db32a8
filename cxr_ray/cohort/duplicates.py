"""Finding copies among many images: FAISS proposes a few for each, and their pixels decide."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import isqrt

import numpy as np

from cxr_ray.cohort.faiss_device import on_best_device
from cxr_ray.imaging.likeness import likeness, signature

LEAST_LIKENESS = 0.82
# One id's films cannot leak across a split, so there a lost follow-up is the greater harm.
LEAST_IN_ONE_PATIENT = 0.95
NEIGHBOURS = 8
EXACT_UP_TO = 150_000  # images; beyond this an exact search would cost over 4 ms each
PAIRS_PER_STEP = 2048


def candidates(
    signatures_ND: np.ndarray, patients_N: np.ndarray, first: int | None = None
) -> np.ndarray:
    """Pairs of rows: each image with its very nearest, and its nearest from other patient ids.

    With `first`, only that many look for their copies, though among all.
    """
    import faiss

    count, dimensions = signatures_ND.shape
    # What all chests share says nothing about which two are the same.
    centred_ND = signatures_ND - signatures_ND.mean(axis=0)
    faiss.normalize_L2(centred_ND)
    kind = "Flat" if count <= EXACT_UP_TO else f"IVF{isqrt(count)},Flat"
    index = faiss.index_factory(dimensions, kind, faiss.METRIC_INNER_PRODUCT)
    if kind != "Flat":
        faiss.extract_index_ivf(index).nprobe = 32
    index = on_best_device(index)
    index.train(centred_ND)
    index.add(centred_ND)
    # More than needed, since the nearest are often the patient's own other films.
    _, nearest_NK = index.search(centred_ND[:first], min(count, 8 * NEIGHBOURS))
    other_NK = (nearest_NK >= 0) & (patients_N[nearest_NK] != patients_N[:first, None])
    wanted_NK = other_NK & (other_NK.cumsum(axis=1) <= NEIGHBOURS)
    itself_N1 = np.arange(len(nearest_NK))[:, None]
    wanted_NK[:, :2] |= (nearest_NK[:, :2] >= 0) & (nearest_NK[:, :2] != itself_N1)
    rows, ranks = np.nonzero(wanted_NK)
    return np.unique(np.sort(np.column_stack([rows, nearest_NK[rows, ranks]]), axis=1), axis=0)


def find_copies(
    sketch: Callable[[int], np.ndarray],
    patients_N: np.ndarray,
    threads: int = 1,
    first: int | None = None,
) -> Iterator[tuple[float, np.ndarray]]:
    """Yields, step by step, the share of the work just done and the pairs of copies found in it."""
    with ThreadPoolExecutor(threads) as pool:
        signatures_ND = np.stack([signature(sketch(row)) for row in range(len(patients_N))])
        pairs_P2 = candidates(signatures_ND, patients_N, first)
        for start in range(0, len(pairs_P2), PAIRS_PER_STEP):
            step = pairs_P2[start : start + PAIRS_PER_STEP]
            scores = pool.map(lambda pair: likeness(*map(sketch, pair)), step)
            least = np.where(np.equal(*patients_N[step].T), LEAST_IN_ONE_PATIENT, LEAST_LIKENESS)
            yield len(step) / len(pairs_P2), step[np.array(list(scores)) >= least]

"""Similarities between embeddings, computed with FAISS.

FAISS is imported on first use, since its OpenMP library can clash with PyTorch's.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from cxr_ray.cohort.faiss_device import gpu_resources, on_best_device


def normalised(vectors_ND: np.ndarray) -> np.ndarray:
    import faiss

    unit_ND = np.array(vectors_ND, dtype=np.float32, order="C")
    faiss.normalize_L2(unit_ND)
    return unit_ND


def inner_products(unit_ND: np.ndarray, other_D: np.ndarray) -> np.ndarray:
    """Computed row by row, since a matrix product's rounding depends on the number of threads."""
    import faiss

    products_N = np.empty(len(unit_ND), dtype=np.float32)
    other_D = other_D.astype(np.float32)
    pointers = map(faiss.swig_ptr, (products_N, other_D, unit_ND))
    faiss.fvec_inner_products_ny(*pointers, *unit_ND.shape[::-1])  # type: ignore[attr-defined]
    return products_N


def cosine_similarity(vectors_ND: np.ndarray, reference_D: np.ndarray) -> np.ndarray:
    import faiss

    unit_ND, unit_1D = normalised(vectors_ND), normalised(reference_D[None])
    if resources := gpu_resources():
        metric = faiss.METRIC_INNER_PRODUCT
        return faiss.pairwise_distance_gpu(resources, unit_1D, unit_ND, metric=metric)[0]
    return inner_products(unit_ND, unit_1D[0])


def correlation(vectors_ND: np.ndarray, reference_D: np.ndarray) -> np.ndarray:
    centred_ND = vectors_ND - vectors_ND.mean(axis=1, keepdims=True)
    return cosine_similarity(centred_ND, reference_D - reference_D.mean())


def similarity_from_distance(
    vectors_ND: np.ndarray, reference_D: np.ndarray, norm: int
) -> np.ndarray:
    """1 − (relative distance)² / 2. With norm 2 and vectors of equal length, this is the cosine."""
    distances_N = np.linalg.norm(vectors_ND - reference_D.astype(np.float32), norm, axis=1)
    return 1 - (distances_N / (np.linalg.norm(reference_D, norm) or 1)) ** 2 / 2


SIMILARITY_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cosine": cosine_similarity,
    "correlation": correlation,
    "euclidean": partial(similarity_from_distance, norm=2),
    "manhattan": partial(similarity_from_distance, norm=1),
}


def nearest_rows(
    queries_QD: np.ndarray, vectors_ND: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the `count` most similar rows and their cosine similarities."""
    import faiss

    index = on_best_device(faiss.IndexFlatIP(vectors_ND.shape[1]))
    index.add(normalised(vectors_ND))
    similarities_QK, rows_QK = index.search(normalised(queries_QD), count)
    return rows_QK, similarities_QK

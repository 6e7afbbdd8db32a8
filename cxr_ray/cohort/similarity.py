"""Cosine similarity with FAISS, on the GPU where there is one."""

from functools import cache
from typing import Any

import numpy as np

# FAISS is imported on first use: its OpenMP can clash with PyTorch's, so only a process that
# selects may load it.


def cosine_similarity(vectors_ND: np.ndarray, reference_D: np.ndarray) -> np.ndarray:
    import faiss

    unit_ND = np.array(vectors_ND, dtype=np.float32, order="C")
    unit_1D = np.array([reference_D], dtype=np.float32)
    faiss.normalize_L2(unit_ND)
    faiss.normalize_L2(unit_1D)
    if faiss.get_num_gpus():
        return faiss.pairwise_distance_gpu(
            _gpu(), unit_1D, unit_ND, metric=faiss.METRIC_INNER_PRODUCT
        )[0]
    # A row at a time: a matrix product would round differently with the number of threads.
    similarity_N = np.empty(len(unit_ND), dtype=np.float32)
    pointers = map(faiss.swig_ptr, (similarity_N, unit_1D, unit_ND))
    faiss.fvec_inner_products_ny(*pointers, *unit_ND.shape[::-1])  # type: ignore[attr-defined]
    return similarity_N


def nearest_rows(queries_QD: np.ndarray, vectors_ND: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the most similar row and their cosine similarity."""
    import faiss

    unit_QD, unit_ND = (np.array(x, dtype=np.float32, order="C") for x in (queries_QD, vectors_ND))
    faiss.normalize_L2(unit_QD)
    faiss.normalize_L2(unit_ND)
    similarity_Q1, rows_Q1 = faiss.knn(unit_QD, unit_ND, 1, faiss.METRIC_INNER_PRODUCT)
    return rows_Q1[:, 0], similarity_Q1[:, 0]


@cache
def _gpu() -> Any:
    import faiss

    return faiss.StandardGpuResources()

"""The prototypes of a class: its centroid, as in the paper, or several, or its densest points."""

import numpy as np

from cxr_ray.cohort.faiss_device import on_best_device
from cxr_ray.cohort.similarity import nearest_rows, normalised
from cxr_ray.study.settings import SelectSettings

NEIGHBOURS = 10  # A point's density is its similarity to this many nearest neighbours.
MAX_CANDIDATES = 4096  # Comparing 60,000 images with each other would take minutes.
MIN_MEAN_CLUSTER_SIZE = 10  # An image alone in a cluster would be its own prototype.


def find_prototypes(
    embeddings_ND: np.ndarray, settings: SelectSettings, rng: np.random.Generator
) -> list[np.ndarray]:
    count = min(settings.centroids, len(embeddings_ND) // MIN_MEAN_CLUSTER_SIZE)
    clusters = _cluster(embeddings_ND, count, rng) if count > 1 else [embeddings_ND]
    if settings.prototype == "densest":
        return [_densest_point(cluster_ND, rng) for cluster_ND in clusters]
    return [cluster_ND.mean(axis=0, dtype=np.float64) for cluster_ND in clusters]


def _cluster(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    import faiss

    unit_ND = normalised(embeddings_ND)
    options = {"spherical": True, "seed": int(rng.integers(2**31)), "min_points_per_centroid": 1}
    k_means = faiss.Kmeans(unit_ND.shape[1], count, **options)
    k_means.index = on_best_device(k_means.index)
    k_means.train(unit_ND)
    clusters_N = k_means.assign(unit_ND)[1]
    return [embeddings_ND[clusters_N == number] for number in np.unique(clusters_N)]


def _densest_point(embeddings_ND: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows = np.sort(rng.permutation(len(embeddings_ND))[:MAX_CANDIDATES])
    count = min(1 + NEIGHBOURS, len(rows))
    _, similarities_NK = nearest_rows(embeddings_ND[rows], embeddings_ND[rows], count)
    return embeddings_ND[rows[similarities_NK.sum(axis=1).argmax()]]

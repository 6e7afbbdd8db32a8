"""What stands for a class: its centroid, as in the paper, or what its conclusion proposes."""

import numpy as np

from cxr_ray.cohort.faiss_device import on_best_device
from cxr_ray.cohort.similarity import nearest_rows, unit
from cxr_ray.study.settings import Select

NEIGHBOURS = 10  # by whose closeness a point is dense
MOST_CANDIDATES = 4096  # for the densest point; all against all would take minutes at 60,000
LEAST_IN_CLUSTER = 10  # on average; one image on its own would be its own prototype


def prototypes(
    embeddings_ND: np.ndarray, rule: Select, rng: np.random.Generator
) -> list[np.ndarray]:
    count = min(rule.centroids, len(embeddings_ND) // LEAST_IN_CLUSTER)
    clusters = _clusters(embeddings_ND, count, rng) if count > 1 else [embeddings_ND]
    if rule.prototype == "densest":
        return [_densest(cluster_ND, rng) for cluster_ND in clusters]
    return [cluster_ND.mean(axis=0, dtype=np.float64) for cluster_ND in clusters]


def _clusters(embeddings_ND: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    import faiss

    unit_ND, seed = unit(embeddings_ND), int(rng.integers(2**31))
    means = faiss.Kmeans(
        unit_ND.shape[1], count, spherical=True, seed=seed, min_points_per_centroid=1
    )
    means.index = on_best_device(means.index)
    means.train(unit_ND)
    clusters_N = means.assign(unit_ND)[1]
    return [embeddings_ND[clusters_N == number] for number in np.unique(clusters_N)]


def _densest(embeddings_ND: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows = np.sort(rng.permutation(len(embeddings_ND))[:MOST_CANDIDATES])
    count = min(1 + NEIGHBOURS, len(rows))
    _, closeness_NK = nearest_rows(embeddings_ND[rows], embeddings_ND[rows], count)
    return embeddings_ND[rows[closeness_NK.sum(axis=1).argmax()]]

"""The pairs of images that may be copies, from a nearest-neighbour search with FAISS."""

from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from cxr_ray.imaging.copy_detection import mirrored_descriptors

NEIGHBOURS = 8
# The search asks for more than it keeps, since the nearest are often the same patient's images.
SEARCHED_NEIGHBOURS = 64
MAX_IMAGES_FOR_EXACT_SEARCH = 10_000
REDUCED_DIMENSIONS = 128
SHARE_OF_LISTS_SEARCHED = 0.1
MAX_LISTS_SEARCHED = 32  # With a fixed share, the time would grow with the square of the images.
MAX_IMAGES_TO_TRAIN_INDEX = 30_000
ROWS_PER_RERANKING = 16
# Aligning a pair costs far more than finding it. So except for each image's nearest neighbour, a
# pair is aligned only if it is more similar, by a margin, than the image's usual neighbour. Among
# 731 real and synthetic copies, the smallest margin was 0.19.
RANK_OF_USUAL_NEIGHBOUR = 32
MIN_MARGIN = 0.12
SIMILARITY_THAT_ALWAYS_COUNTS = 0.7  # An image with many copies has those as its usual neighbours.
MIN_IMAGES_FOR_MARGIN = 500


class Descriptors(NamedTuple):
    unit_ND: np.ndarray  # the descriptors, centred and scaled to unit length
    patients_N: np.ndarray
    serialised_index: np.ndarray | None = None  # Without one, the search is exact.

    @classmethod
    def normalised(cls, descriptors_ND: np.ndarray, patients_N: np.ndarray) -> "Descriptors":
        """Subtract the mean, since what all chests share does not help to tell them apart.

        The mean is made symmetric, so that a centred descriptor can still be mirrored.
        """
        mean_1D = descriptors_ND.mean(axis=0, keepdims=True)
        unit_ND = descriptors_ND - (mean_1D + mirrored_descriptors(mean_1D)) / 2
        unit_ND /= np.sqrt(np.einsum("nd,nd->n", unit_ND, unit_ND)).clip(min=1e-9)[:, None]
        return cls(unit_ND, patients_N)


class Neighbours(NamedTuple):
    """What the search found for Q images."""

    pairs_P3: np.ndarray  # the rows of two images, and 1 if one must be mirrored to match the other
    similarities_P: np.ndarray
    is_nearest_P: np.ndarray
    usual_similarity_Q: np.ndarray


def build_index(descriptors: Descriptors, seed: int) -> np.ndarray:
    """An approximate index, as bytes that can be sent to every node."""
    import faiss

    count, dimensions = descriptors.unit_ND.shape
    lists = isqrt(count)
    index = faiss.index_factory(dimensions, f"PCA{REDUCED_DIMENSIONS},L2norm,IVF{lists},Flat")
    faiss.extract_index_ivf(index).nprobe = min(
        round(SHARE_OF_LISTS_SEARCHED * lists), MAX_LISTS_SEARCHED
    )
    sample = np.random.default_rng(seed).permutation(count)[:MAX_IMAGES_TO_TRAIN_INDEX]
    index.train(descriptors.unit_ND[sample])
    index.add(descriptors.unit_ND)
    return faiss.serialize_index(index)


def find_neighbours(descriptors: Descriptors, rows_Q: np.ndarray) -> Neighbours:
    """Pair each of these images with its nearest neighbour, and with those of other patients."""
    import faiss

    index = None
    if descriptors.serialised_index is not None:
        index = faiss.deserialize_index(descriptors.serialised_index)
    queries_QD = descriptors.unit_ND[rows_Q]
    found = [_search(descriptors, index, x) for x in (queries_QD, mirrored_descriptors(queries_QD))]
    similarities_QK, nearest_QK = map(np.hstack, zip(*found, strict=True))
    order_QK = np.argsort(-similarities_QK, kind="stable")
    similarities_QK = np.take_along_axis(similarities_QK, order_QK, axis=1)
    nearest_QK = np.take_along_axis(nearest_QK, order_QK, axis=1)
    is_mirrored_QK = order_QK >= order_QK.shape[1] // 2

    patients_N = descriptors.patients_N
    other_image_QK = (nearest_QK >= 0) & (nearest_QK != rows_Q[:, None])
    other_patient_QK = other_image_QK & (patients_N[nearest_QK] != patients_N[rows_Q, None])
    is_nearest_QK = other_image_QK & (other_image_QK.cumsum(axis=1) == 1)
    wanted_QK = is_nearest_QK | (other_patient_QK & (other_patient_QK.cumsum(axis=1) <= NEIGHBOURS))
    first_P = rows_Q[np.nonzero(wanted_QK)[0]]
    pairs_P2 = np.sort(np.column_stack([first_P, nearest_QK[wanted_QK]]), axis=1)
    return Neighbours(
        pairs_P3=np.column_stack([pairs_P2, is_mirrored_QK[wanted_QK]]),
        similarities_P=similarities_QK[wanted_QK],
        is_nearest_P=is_nearest_QK[wanted_QK],
        usual_similarity_Q=similarities_QK[:, : RANK_OF_USUAL_NEIGHBOUR + 1][:, -1],
    )


def candidate_pairs(found: list[Neighbours], image_count: int) -> np.ndarray:
    """The distinct pairs that are worth aligning. `found` covers the first images, in order."""
    pairs_P3, similarities_P, is_nearest_P, usual_Q = map(np.concatenate, zip(*found, strict=True))
    usual_N = np.full(image_count, -np.inf)
    if image_count >= MIN_IMAGES_FOR_MARGIN:
        usual_N[: len(usual_Q)] = usual_Q
    limits_P = np.minimum(
        usual_N[pairs_P3[:, :2]].min(axis=1) + MIN_MARGIN, SIMILARITY_THAT_ALWAYS_COUNTS
    )
    return np.unique(pairs_P3[is_nearest_P | (similarities_P >= limits_P)], axis=0)


def _search(
    descriptors: Descriptors, index: Any, queries_QD: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The exact similarities and the rows of each query's neighbours. A missing one's row is -1."""
    import faiss

    wanted = min(len(descriptors.unit_ND), SEARCHED_NEIGHBOURS)
    if index is None:
        return faiss.knn(queries_QD, descriptors.unit_ND, wanted, faiss.METRIC_INNER_PRODUCT)
    similarities_QK, rows_QK = index.search(queries_QD, wanted)
    for start in range(0, len(rows_QK), ROWS_PER_RERANKING):
        part = slice(start, start + ROWS_PER_RERANKING)
        neighbours_QKD = descriptors.unit_ND[rows_QK[part]]
        similarities_QK[part] = (neighbours_QKD @ queries_QD[part, :, None])[..., 0]
    return np.where(rows_QK < 0, -np.inf, similarities_QK), rows_QK

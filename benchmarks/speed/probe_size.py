"""The time and memory of one probe's fit, on made-up grid features of DenseNet-121's shape.

python -m benchmarks.speed.probe_size 25000 100000 400000
"""

import resource
import sys
import time

import numpy as np
import torch

from cxr_ray.learning.criteria import Multilabel, Targets
from cxr_ray.learning.dataset import Dataset
from cxr_ray.learning.probe import choose_probe

DISTINCT_IMAGES = 4096
CLASSES = 14
VALIDATION_SHARE = 0.125


class RepeatedGrids:
    """It stands in for the store, whose memory-mapped files would count as this process's."""

    def __init__(self, distinct_NGK: np.ndarray, count: int) -> None:
        self._distinct_NGK = distinct_NGK
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._distinct_NGK[rows % DISTINCT_IMAGES]


def main(counts: list[int]) -> None:
    distinct_NGK = np.random.default_rng(0).standard_normal((DISTINCT_IMAGES, 16, 512), np.float32)

    def dataset(count: int) -> Dataset:
        has_finding_NC = distinct_NGK[np.arange(count) % DISTINCT_IMAGES, 0, :CLASSES] > 1.5
        labels_NC = torch.tensor(has_finding_NC, dtype=torch.int8)
        return Dataset(RepeatedGrids(distinct_NGK, count), Targets(labels_NC, labels_NC.argmax(1)))

    for count in counts:
        val_count = round(VALIDATION_SHARE * count)
        train, val = dataset(count - val_count), dataset(val_count)
        started = time.perf_counter()
        choose_probe(Multilabel(), train, val, torch.device("cpu"))
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{count:,} images: {seconds:.0f} s, and a peak of {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))

"""Duplicates among all four sets, by pixels alone, on one core.

    python -m benchmarks.imaging.duplicates DATA

Cohen's copies of Hannover's images kept their file names, which gives the truth. The search for
candidates is the one step that grows with the study, so it is also timed on made-up signatures.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import cv2
import faiss
import numpy as np
import pandas as pd

from cxr_ray import read_image
from cxr_ray.catalog.listing import list_images
from cxr_ray.cohort.duplicates import candidate_pairs, find_copies
from cxr_ray.imaging.copy_detection import descriptor, lung_thumbnail
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.study.settings import SourceSettings

NAMES = ("nih", "cohen", "hannover", "kermany")


def sketched(data: Path) -> tuple[pd.DataFrame, list[np.ndarray]]:
    images = list_images({name: SourceSettings(path=str(data / name)) for name in NAMES})
    images = images[images["has_frontal_file"]].reset_index(drop=True)
    images["stem"] = [Path(path).stem for path in images["path"]]
    return images, [
        lung_thumbnail(image, find_lungs(image)) for image in map(read_image, images["path"])
    ]


def main(data: Path) -> None:
    cv2.setNumThreads(1)
    faiss.omp_set_num_threads(1)
    images, sketches = sketched(data)
    # Every image as a patient of its own, so that follow-up films face the looser limit too.
    started = time.perf_counter()
    steps = find_copies(sketches.__getitem__, np.arange(len(images)))
    pairs = np.concatenate([found for _, found in steps])
    print(f"{(time.perf_counter() - started) / len(images) * 1000:.1f} ms each of {len(images):,}")

    kinds: Counter[str] = Counter()
    for a, b in ((images.iloc[first], images.iloc[second]) for first, second in pairs):
        if a.source != b.source and a.stem == b.stem:
            kinds["known copies"] += 1
        else:
            who = (
                "one patient" if (a.source, a.patient) == (b.source, b.patient) else "two patients"
            )
            kinds[f"{a.source} and {b.source}, {who}"] += 1
            print(f"  {a.image_id} ({a.patient}) = {b.image_id} ({b.patient})")
    print(f"{images['stem'].duplicated().sum()} copies are known. Found: {dict(kinds)}")

    count = 112_120
    signatures = np.random.default_rng(0).standard_normal(
        (count, len(descriptor(sketches[0]))), dtype=np.float32
    )
    started = time.perf_counter()
    candidate_pairs(signatures, np.arange(count))
    print(f"Search among {count:,}: {(time.perf_counter() - started) / count * 1000:.1f} ms each")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Duplicates among all four sets, by pixels alone, on one core.

    python -m benchmarks.imaging.duplicates DATA

Cohen's copies of Hannover's images kept their file names, which gives the truth. Each search is
run twice: exactly, and with the approximate index that large studies use.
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
from cxr_ray.cohort import copy_candidates
from cxr_ray.cohort.duplicates import find_copies
from cxr_ray.imaging.copy_detection import lung_thumbnail
from cxr_ray.imaging.lungs import find_lungs, turn_upright
from cxr_ray.study.source_settings import SourceSettings

NAMES = ("nih", "cohen", "hannover", "kermany")


# The changes that augmented data sets apply to their copies.
CHANGES = {
    "mirrored": np.fliplr,
    "inverted": lambda image: 255 - image,
    "turned left": np.rot90,
    "turned right": lambda image: np.rot90(image, 3),
    "upside down": lambda image: np.rot90(image, 2),
    "flipped vertically": np.flipud,
    "mirrored, inverted and turned": lambda image: np.rot90(255 - np.fliplr(image)),
}
COPIES_OF_EACH_CHANGE = 50


def thumbnail(image: np.ndarray) -> np.ndarray:
    return lung_thumbnail(*turn_upright(image, find_lungs(image)))


def changed_copy(image: np.ndarray, change: str) -> np.ndarray:
    """It is also scaled and saved as JPEG."""
    changed = np.ascontiguousarray(CHANGES[change](image))
    smaller = cv2.resize(changed, None, fx=0.9, fy=0.9, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", smaller, [cv2.IMWRITE_JPEG_QUALITY, 90])
    return cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)


def count_changed_copies(images: pd.DataFrame, thumbnails: list[np.ndarray]) -> None:
    changes = list(CHANGES) * COPIES_OF_EACH_CHANGE
    originals = np.random.default_rng(0).choice(len(images), len(changes), replace=False)
    copies = [
        thumbnail(changed_copy(read_image(images["path"][row]), change))
        for row, change in zip(originals, changes, strict=True)
    ]
    both = copies + thumbnails
    steps = find_copies(np.array(both), np.arange(len(both)), queries=len(copies))
    pairs = {tuple(pair) for _, found in steps for pair in found.tolist()}
    is_found = [(copy, len(copies) + row) in pairs for copy, row in enumerate(originals)]
    print(f"Changed copies found, of {COPIES_OF_EACH_CHANGE} each:")
    print(pd.Series(is_found).groupby(changes).sum().to_string())


def list_with_thumbnails(data: Path) -> tuple[pd.DataFrame, list[np.ndarray]]:
    images = list_images({name: SourceSettings(path=str(data / name)) for name in NAMES}).images
    images = images[images["has_frontal_file"]].reset_index(drop=True)
    images["stem"] = [Path(path).stem for path in images["path"]]
    return images, [thumbnail(read_image(path)) for path in images["path"]]


def main(data: Path) -> None:
    cv2.setNumThreads(1)
    faiss.omp_set_num_threads(1)
    images, thumbnails = list_with_thumbnails(data)
    for name, exact_up_to in (("Exact", 10**9), ("Approximate", 0)):
        print(f"{name} search")
        copy_candidates.MAX_IMAGES_FOR_EXACT_SEARCH = exact_up_to
        count_real_copies(images, thumbnails)
        count_changed_copies(images, thumbnails)


def count_real_copies(images: pd.DataFrame, thumbnails: list[np.ndarray]) -> None:
    # Every image as a patient of its own, so that follow-up images face the looser limit too.
    started = time.perf_counter()
    steps = find_copies(np.array(thumbnails), np.arange(len(images)))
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


if __name__ == "__main__":
    main(Path(sys.argv[1]))

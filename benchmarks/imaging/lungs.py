"""The lung crop against the radiologists' boxes, on patients that the locator never saw.

python -m benchmarks.imaging.lungs DATA [FOLDER_FOR_CONTACT_SHEETS]
"""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from benchmarks.imaging.lung_boxes import Boxed, boxed_images
from benchmarks.imaging.sheets import write_sheet
from cxr_ray import read_image
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.imaging.scaling import WHOLE_IMAGE, shrink, to_square

SETS = {"nih": "nih/images/*", "kermany": "kermany/*/*/*", "hannover": "hannover/png/*"}
TILE = 150


def crop_of(image: np.ndarray) -> tuple[float, ...]:
    return find_lungs(shrink(image)).crop_box()


def scores(boxed: Sequence[Boxed], crop: Callable = crop_of) -> tuple[np.ndarray, np.ndarray]:
    """IoU with the rectangle around both lungs, and the share of that rectangle that is cut off."""
    found = np.array([crop(b.image) for b in boxed])
    true = np.array(
        [[*b.lungs_24[:, :2].min(axis=0), *b.lungs_24[:, 2:].max(axis=0)] for b in boxed]
    )
    common = np.hstack([np.maximum(found, true)[:, :2], np.minimum(found, true)[:, 2:]])
    ours, theirs, both = ((b[:, 2:] - b[:, :2]).clip(0).prod(axis=1) for b in (found, true, common))
    return both / (ours + theirs - both), 1 - both / theirs


def padded(boxed: Boxed, shade: int) -> Boxed:
    pads = np.array([0.3, 0.1, 0.15, 0.25])
    left, top, right, bottom = (pads * np.tile(boxed.image.shape[::-1], 2)).astype(int)
    image = np.pad(boxed.image, ((top, bottom), (left, right)), constant_values=shade)
    lungs = (boxed.lungs_24 + np.tile(pads[:2], 2)) / np.tile(1 + pads[:2] + pads[2:], 2)
    return boxed._replace(image=image, lungs_24=lungs)


def tilted(image: np.ndarray, degrees: float) -> np.ndarray:
    size = image.shape[::-1]
    turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 0.85)
    return cv2.warpAffine(image, turn, size)


def outlined(image: np.ndarray) -> np.ndarray:
    tile = cv2.cvtColor(to_square(image, TILE), cv2.COLOR_GRAY2BGR)
    box = crop_of(image)
    corners = (np.array(box) * (TILE - 1)).astype(int)
    colour = (0, 0, 255) if box == WHOLE_IMAGE else (0, 255, 0)
    return cv2.rectangle(tile, corners[:2], corners[2:], colour)


def main(data: Path, sheets: Path | None) -> None:
    cv2.setNumThreads(1)
    unseen = [b for b in boxed_images(data / "cohen") if b.unseen]
    for name, boxed, crop in (
        ("No crop", unseen, lambda image: WHOLE_IMAGE),
        ("As published", unseen, crop_of),
        ("Padded black", [padded(b, 0) for b in unseen], crop_of),
        ("Padded white", [padded(b, 255) for b in unseen], crop_of),
    ):
        iou, cut = scores(boxed, crop)
        print(
            f"{name}: mean IoU {iou.mean():.3f}, over 5% cut in {(cut > 0.05).sum()} of {len(cut)}"
        )

    originals = [read_image(path) for path in sorted(data.glob("nih-originals/*"))] * 10
    started = time.perf_counter()
    for image in originals:
        crop_of(image)
    print(f"{(time.perf_counter() - started) / len(originals) * 1000:.1f} ms for a 1024² image")

    sets = {name: [read_image(p) for p in sorted(data.glob(glob))] for name, glob in SETS.items()}
    sets["tilted"] = [tilted(b.image, (-15, -8, 8, 15)[n % 4]) for n, b in enumerate(unseen)]
    for name, images in sets.items():
        whole = [image for image in images if crop_of(image) == WHOLE_IMAGE]
        print(f"{name}: {len(whole)} of {len(images)} kept whole")
        if sheets:
            shown = [*whole[:10], *images[1 :: len(images) // 60]][:60]
            write_sheet(sheets / f"lungs-{name}.png", [outlined(image) for image in shown], 10)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)

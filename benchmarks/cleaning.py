"""Marker removal on real images with text stamped at known places, and the cost of prepare.

python -m benchmarks.cleaning DATA [FOLDER_FOR_CONTACT_SHEETS]
"""

import io
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_score

from benchmarks.lung_boxes import Boxed, boxed_images
from benchmarks.sheets import write_sheet
from cxr_ray import read_image
from cxr_ray.imaging.decode import decode, to_square
from cxr_ray.imaging.lungs import find_lungs, region
from cxr_ray.imaging.inpainting import inpaint
from cxr_ray.imaging.markers import find_markers, lung_fields
from cxr_ray.imaging.preparation import prepare_image, reduced
from cxr_ray.stages.stock_workers import Stock, prepare_batch
from cxr_ray.study.digests import content_digest
from cxr_ray.study.settings import Prepare
from cxr_ray.study.storage import Folder
from cxr_ray.study.store import Shelf

WORDS = ("L", "R", "AP", "PA", "PORTABLE", "SUPINE", "AP ERECT", "12:45")
FONTS = ("DejaVu Sans", "DejaVu Sans:bold", "DejaVu Serif", "DejaVu Sans Mono")
CLEAN = Prepare(crop="none", remove_markers=True)
SIZE = 224


def cleaned(image: np.ndarray) -> np.ndarray:
    return inpaint(image, find_markers(image, find_lungs(image)))


def lung_mask(boxed: Boxed) -> np.ndarray:
    return lung_fields(boxed.lungs_24, boxed.image.shape)


def stamp(
    image: np.ndarray, lungs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """A word 2.5% to 6% of the image high, anywhere 3% clear of the lungs, and its ink."""
    side = max(image.shape)
    file = font_manager.findfont(font_manager.FontProperties(rng.choice(FONTS)))
    font, word = ImageFont.truetype(file, side * rng.uniform(0.025, 0.06)), rng.choice(WORDS)
    *_, width, height = font.getbbox(word)
    near = cv2.dilate(lungs.astype(np.uint8), np.ones((side // 16,) * 2, np.uint8))
    for _ in range(200):
        x, y = rng.integers(0, np.maximum(1, np.subtract(image.shape[::-1], (width, height))))
        if not near[y : y + height, x : x + width].any():
            canvas = Image.new("L", image.shape[::-1])
            ImageDraw.Draw(canvas).text((x, y), word, 255, font)
            ink = np.asarray(canvas) / 255
            dark = image[ink > 0.5].mean() > 170  # white would not show there
            shade = rng.uniform(0, 50) if dark else rng.uniform(225, 255)
            return np.rint(image + ink * (shade - image)).astype(np.uint8), ink > 0.5
    return None


def is_removed(image: np.ndarray, marked: np.ndarray, ink: np.ndarray) -> bool:
    """Whether the letters have lost four fifths of their contrast with the spaces around them."""
    spaces = (cv2.dilate(ink.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0) & ~ink
    before, after = (
        abs(added[ink].mean() - added[spaces].mean())
        for added in (marked - image.astype(int), cleaned(marked) - cleaned(image).astype(int))
    )
    return after < before / 5


def patch_features(image: np.ndarray, ink: np.ndarray) -> list[float]:
    """What a network could see of a place: its grain and edges, alone and against the rest."""
    pixels = prepare_image(image, find_lungs(image), CLEAN, SIZE).astype(np.float32)
    inside = cv2.dilate(to_square(ink.astype(np.uint8) * 255, SIZE), np.ones((3, 3), np.uint8)) > 0
    ring = (cv2.dilate(inside.astype(np.uint8), np.ones((9, 9), np.uint8)) > 0) & ~inside
    features = []
    for width in (0.7, 1.5, 4):
        detail = pixels - cv2.GaussianBlur(pixels, (0, 0), width)
        here, there = np.abs(detail[inside]).mean(), np.abs(detail[ring]).mean()
        features += [here, (here + 0.05) / (there + 0.05), detail[inside].mean()]
    return features


def measure_markers(cases: list[tuple[np.ndarray, np.ndarray]], name: str, sheets: Path | None):
    rng, removed, features, tiles = np.random.default_rng(0), [], [], []
    for image, lungs in cases:
        if stamped := stamp(image, lungs, rng):
            marked, ink = stamped
            removed.append(is_removed(image, marked, ink))
            features += [patch_features(image, ink), patch_features(marked, ink)]
            if not removed[-1]:
                tiles += [to_square(marked, 240), to_square(cleaned(marked), 240)]
    truth, images = np.arange(len(features)) % 2, np.arange(len(features)) // 2
    auroc = cross_val_score(
        HistGradientBoostingClassifier(),
        features,
        truth,
        groups=images,
        cv=GroupKFold(),
        scoring="roc_auc",
    )
    print(
        f"{name}: {sum(removed)} of {len(removed)} markers removed; "
        f"a probe finds the patch with AUROC {auroc.mean():.2f}"
    )
    if sheets and len(tiles) >= 6:
        write_sheet(sheets / f"missed-{name}.png", tiles[:24], 6)


def measure_cost(paths: list[Path]) -> None:
    files = [path.read_bytes() for path in paths]
    needs = {"inverted": False, "sketch": True, "pixels": True, "embedding": True}
    rows = [
        {"path": str(path), "digest": content_digest(io.BytesIO(data)), **needs}
        for path, data in zip(paths, files, strict=True)
    ]
    everything = Prepare(remove_markers=True, normalise=True, clahe=True)
    for name, settings in (("The default", Prepare()), ("Every step", everything)):
        with tempfile.TemporaryDirectory() as store:
            shelves = [Shelf(Folder.local(store) / kind) for kind in "abc"]
            stock = Stock(*shelves, settings, settings, SIZE, "none", "none")
            ours = plain = 0.0
            for _ in range(10):
                started = time.perf_counter()
                prepare_batch(stock, pa.Table.from_pylist(rows))
                middle = time.perf_counter()
                for path in paths:
                    cv2.imread(path, cv2.IMREAD_GRAYSCALE)
                ours, plain = ours + middle - started, plain + time.perf_counter() - middle
        each = 100 / len(paths)
        print(
            f"{name}: {ours * each:.1f} ms, {ours / plain:.2f} × decoding's {plain * each:.1f} ms"
        )


def main(data: Path, sheets: Path | None) -> None:
    cv2.setNumThreads(1)
    boxed = boxed_images(data / "cohen")
    for name, some in (("all", boxed), ("unseen", [b for b in boxed if b.fold == 0])):
        changes = [(b, cleaned(b.image) != b.image) for b in some]
        fields = sum(changed[lung_mask(b)].any() for b, changed in changes)
        boxes = sum(any(c[region(box, c.shape)].any() for box in b.lungs_24) for b, c in changes)
        print(f"Cohen, {name}: of {len(some)}, {fields} changed in a lung field, {boxes} in a box")
    measure_markers([(b.image, lung_mask(b)) for b in boxed], "Cohen", sheets)

    # NIH has no lung boxes, so the locator's stand in for them.
    nih = [read_image(path) for path in sorted(data.glob("nih/images/*"))[1::6]]
    cases = [(image, lung_mask(Boxed("", image, find_lungs(image).each(0), 0))) for image in nih]
    measure_markers(cases, "NIH", sheets)

    originals = sorted(data.glob("nih-originals/*"))
    measure_cost(originals)
    if sheets:
        images = [reduced(decode(path.read_bytes())) for path in originals]
        tiles = [to_square(x, 256) for image in images for x in (image, cleaned(image))]
        write_sheet(sheets / "markers-nih-1.png", tiles[:24], 6)
        write_sheet(sheets / "markers-nih-2.png", tiles[24:], 6)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)

"""Marker removal on real images with text stamped at known places, and the cost of prepare.

python -m benchmarks.imaging.cleaning DATA [FOLDER_FOR_CONTACT_SHEETS]
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.imaging.lung_boxes import Boxed, boxed_images
from benchmarks.imaging.sheets import write_sheet
from cxr_ray import read_image
from cxr_ray.imaging.lungs import find_lungs
from cxr_ray.imaging.markers import lung_field_mask
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.imaging.scaling import box_slices, shrink, to_square
from cxr_ray.learning.classifier import Classifier
from cxr_ray.learning.hardware import Hardware
from cxr_ray.learning.inference import embeddings
from cxr_ray.stages.preparing.workers import ImageCache, prepare_batch
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.hashing import hash_bytes
from cxr_ray.study.network_settings import NetworkSettings
from cxr_ray.study.weights import read_weights

WORDS = ("L", "R", "AP", "PA", "PORTABLE", "SUPINE", "AP ERECT", "12:45")
FONTS = ("DejaVu Sans", "DejaVu Sans:bold", "DejaVu Serif", "DejaVu Sans Mono")
SIZE = 224


def prepared(image: np.ndarray, clean: bool = True) -> np.ndarray:
    return Preprocessing(SIZE, remove_markers=clean).apply(image, find_lungs(shrink(image)))


def changes(image: np.ndarray) -> np.ndarray:
    return prepared(image) != prepared(image, clean=False)


def changes_a_lung(boxed: Boxed) -> bool:
    return changes(boxed.image)[lung_field_mask(boxed.lungs_24, (SIZE, SIZE))].any()


def lung_mask(boxed: Boxed) -> np.ndarray:
    return lung_field_mask(boxed.lungs_24, boxed.image.shape)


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
    cover = to_square(ink.astype(np.float32), SIZE)
    ink = cover > cover.max() / 2
    spaces = (cv2.dilate(ink.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0) & ~ink
    before, after = (
        abs(added[ink].mean() - added[spaces].mean())
        for clean in (False, True)
        for added in [prepared(marked, clean) - prepared(image, clean).astype(int)]
    )
    return after < before / 5


def measure_removal(cases: list[tuple[np.ndarray, np.ndarray]], name: str) -> None:
    rng = np.random.default_rng(0)
    stamps = [(image, stamp(image, lungs, rng)) for image, lungs in cases]
    removed = [is_removed(image, *stamped) for image, stamped in stamps if stamped]
    print(f"{name}: {sum(removed)} of {len(removed)} stamped markers removed")


def measure_shortcut(images: list[np.ndarray]) -> None:
    """Stamp every second image in one corner. Can a probe on the embeddings still tell which?"""
    network = Classifier("densenet121", 1, Hardware.detect()).load_backbone(
        read_weights(NetworkSettings().weights)
    )
    is_stamped = np.arange(len(images)) % 2
    marked = [
        cv2.putText(image.copy(), "AP ERECT" * n, (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.45, 255)
        for image, n in zip(images, is_stamped, strict=True)
    ]
    for name, films, clean in (
        ("Stamps left in", marked, False),
        ("Stamps removed", marked, True),
        ("Never stamped", images, True),
    ):
        pixels = np.stack([prepared(film, clean) for film in films])
        features = embeddings(network, pixels, SIZE).numpy()
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500))
        auroc = cross_val_score(probe, features, is_stamped, scoring="roc_auc").mean()
        print(f"{name}: a probe tells the two halves of {len(films)} apart with AUROC {auroc:.2f}")


def measure_cost(paths: list[Path]) -> None:
    files = [path.read_bytes() for path in paths]
    needs = dict.fromkeys(("thumbnails", "statistics", "pixels", "embeddings"), True)
    rows = [
        {"path": str(path), "digest": hash_bytes(data), **needs}
        for path, data in zip(paths, files, strict=True)
    ]
    everything = Preprocessing(SIZE, "lungs", remove_markers=True, normalise=True, clahe=True)
    for name, settings in (
        ("The default", Preprocessing(SIZE, "lungs")),
        ("Every step", everything),
    ):
        with tempfile.TemporaryDirectory() as store:
            parts = [ArrayCache(Folder(store) / kind) for kind in "abcd"]
            cache = ImageCache(*parts, settings, settings)
            ours = plain = 0.0
            for _ in range(10):
                started = time.perf_counter()
                prepare_batch(cache, False, pa.Table.from_pylist(rows))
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
    for name, some in (("all", boxed), ("unseen", [b for b in boxed if b.unseen])):
        fields = sum(map(changes_a_lung, some))
        boxes = sum(
            any(changes(b.image)[box_slices(box, (SIZE, SIZE))].any() for box in b.lungs_24)
            for b in some
        )
        print(f"Cohen, {name}: of {len(some)}, {fields} changed in a lung field, {boxes} in a box")
    measure_removal([(b.image, lung_mask(b)) for b in boxed], "Cohen")

    # NIH has no lung boxes, so the locator's stand in for them.
    nih = [read_image(path) for path in sorted(data.glob("nih/images/*"))[1::6]]
    cases = [
        (image, lung_field_mask(find_lungs(image).separate_boxes(0), image.shape)) for image in nih
    ]
    measure_removal(cases, "NIH")

    originals = sorted(data.glob("nih-originals/*"))
    measure_cost(originals)
    measure_shortcut(nih)
    if sheets:
        tiles = [prepared(read_image(path), clean) for path in originals for clean in (False, True)]
        write_sheet(sheets / "markers-nih-1.png", tiles[:24], 6)
        write_sheet(sheets / "markers-nih-2.png", tiles[24:], 6)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)

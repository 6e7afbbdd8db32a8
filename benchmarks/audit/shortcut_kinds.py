"""Shortcuts to plant on a film. Each function takes a uint8 image, a strength and a generator."""

from collections.abc import Callable

import cv2
import numpy as np

Shortcut = Callable[[np.ndarray, bool, np.random.Generator], np.ndarray]


def _to_bytes(levels: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(levels), 0, 255).astype(np.uint8)


def _write(image: np.ndarray, word: str, place: np.ndarray, strong: bool) -> np.ndarray:
    """White letters, or smaller ones that the film shows through."""
    corner = tuple((place * image.shape[::-1]).astype(int).tolist())
    written = cv2.putText(image.copy(), word, corner, 0, 0.55 if strong else 0.4, 255, 1 + strong)
    return written if strong else cv2.addWeighted(written, 0.6, image, 0.4, 0)


def text(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    return _write(image, "ICU", np.array([0.22, 0.45]) + rng.uniform(-0.025, 0.025, 2), strong)


def text_anywhere(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    return _write(image, "PORTABLE", rng.uniform([0.1, 0.2], [0.65, 0.85]), strong)


def border(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    width = 12 if strong else 3
    return np.pad(image[width:-width, width:-width], width)


def blur(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 1.5 if strong else 0.7)


def gamma(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    return _to_bytes(255 * (image / 255) ** (0.5 if strong else 0.75))


def jpeg_quality(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    return through_jpeg(image, 20 if strong else 50)


def tag(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    """A plate over the spine."""
    left, top = ((np.array([0.47, 0.5]) + rng.uniform(-0.02, 0.02, 2)) * len(image)).astype(int)
    width, height = (22, 36) if strong else (10, 14)
    plate = cv2.rectangle(image.copy(), (left, top), (left + width, top + height), 255, -1)
    return plate if strong else cv2.addWeighted(plate, 0.7, image, 0.3, 0)


def noise(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    return _to_bytes(image + rng.normal(0, 8 if strong else 3, image.shape))


def size(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    side = 128 if strong else 224
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def sharpening(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    amount = 1.5 if strong else 0.5
    return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 2), -amount, 0)


def grid_lines(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    wave = np.sin(np.arange(image.shape[1]) * 2 * np.pi / 7 + rng.uniform(0, 2 * np.pi))
    return _to_bytes(image + (6 if strong else 2) * wave)


def vignette(image: np.ndarray, strong: bool, rng: np.random.Generator) -> np.ndarray:
    from_middle = np.linspace(-1, 1, len(image)) ** 2
    return _to_bytes(
        image * (1 - (0.4 if strong else 0.2) * np.add.outer(from_middle, from_middle))
    )


def through_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)


# The audit's probes and limits were chosen with the first half only.
HALVES: dict[str, list[Shortcut]] = {
    "development": [text, text_anywhere, border, blur, gamma, jpeg_quality],
    "held-out": [tag, noise, size, sharpening, grid_lines, vignette],
}

"""Training examples for the lung locator: framed, tilted, windowed and defaced at random."""

import cv2
import numpy as np

from cxr_ray.imaging.lungs import INPUT_SIZE, locator_input

CANVAS = 2 * INPUT_SIZE
_TURN = np.linspace(0, 2 * np.pi, 32, endpoint=False)
# A lung does not reach the corners of its box, so a rounded outline is turned in the box's place.
OUTLINE = np.sign([np.cos(_TURN), np.sin(_TURN)]) * np.abs([np.cos(_TURN), np.sin(_TURN)]) ** 0.7


def chest(
    image: np.ndarray, lungs_24: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`image` is CANVAS pixels square."""
    span = lungs_24[:, 2:].max(axis=0) - lungs_24[:, :2].min(axis=0)
    centre = lungs_24[:, :2].min(axis=0) + span / 2
    if rng.random() < 0.35:  # much as it was taken
        scale, target = rng.uniform(0.9, 1.12, 2), centre + rng.normal(0, 0.03, 2)
    else:
        wanted = rng.uniform(0.42, 1.02) * rng.uniform(0.85, 1.15, 2)
        scale = wanted / span
        target = 0.5 + rng.uniform(-1, 1, 2) * np.maximum((1 - wanted) / 2.5, 0.03)
    angle = np.radians(rng.normal(0, 4) if rng.random() < 0.7 else rng.uniform(-25, 25))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = turn * scale * [rng.choice([-1, 1]), 1]
    shift = target - linear @ centre

    border = rng.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE], p=[0.55, 0.45])
    fill = float(rng.choice([0, 0, 255, rng.integers(256)]))
    affine = np.column_stack([linear, shift * CANVAS + (linear.sum(axis=1) - 1) / 2])
    moved = cv2.warpAffine(
        _windowed(image, rng), affine, (CANVAS, CANVAS), borderMode=border, borderValue=fill
    )
    boxes = []
    for low, high in lungs_24.reshape(2, 2, 2):
        points = linear @ ((low + high + OUTLINE.T * (high - low)) / 2).T + shift[:, None]
        boxes.append([*points.min(axis=1), *points.max(axis=1)])
    return locator_input(_defaced(moved, rng)), np.clip(sorted(boxes), 0, 1)


def no_chest(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Something in which the locator should admit that it finds no upright pair of lungs."""
    kind = rng.integers(4)
    if kind == 0:
        other = np.rot90(image, rng.integers(1, 4))
    elif kind == 1:
        side = int(CANVAS * rng.uniform(0.1, 0.4))
        top, left = rng.integers(CANVAS - side, size=2)
        other = image[top : top + side, left : left + side]
    else:
        cells = int(2 ** rng.uniform(0.5, 7.5))
        other = cv2.resize(rng.integers(256, size=(cells, cells), dtype=np.uint8), image.shape)
        for _ in range(rng.integers(8) * (kind == 3)):
            centre, axes = rng.integers(CANVAS, size=2), rng.integers(4, CANVAS // 2, 2)
            cv2.ellipse(other, centre, axes, rng.uniform(0, 180), 0, 360, rng.uniform(0, 255), -1)
    return locator_input(_windowed(cv2.resize(np.ascontiguousarray(other), image.shape), rng))


def _windowed(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.2:
        image = cv2.createCLAHE(rng.uniform(1, 3), (4, 4)).apply(image)
    if rng.random() < 0.5:  # haze, as from consolidation or uneven exposure
        cells = rng.integers(2, 7)
        haze = cv2.resize(rng.random((cells, cells), dtype=np.float32) ** 2, image.shape)
        image = (image + haze * rng.uniform(0, 0.8) * (rng.uniform(150, 230) - image)).astype("u1")
    curve = np.r_[0, np.cumsum(rng.lognormal(0, 0.5, 4))]
    ends = rng.uniform(-30, 30), rng.uniform(215, 285)
    table = np.interp(np.arange(256), np.linspace(*ends, 5), curve / curve[-1] * 255)
    return cv2.LUT(image, table.astype(np.uint8))


def _defaced(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for _ in range(rng.integers(3)):
        place, shade = rng.integers(CANVAS, size=2), float(rng.choice([0, 255, 255]))
        if rng.random() < 0.5:
            text = str(rng.choice(["R", "L", "AP", "PORTABLE"]))
            cv2.putText(image, text, place, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.2, 0.6), shade)
        else:
            cv2.rectangle(image, place, place + rng.integers(2, 26, 2), shade, -1)
    if rng.random() < 0.3:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2))
    return image

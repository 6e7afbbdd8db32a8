"""Synthetic frontal chest images. A finding changes only the anatomy that it would change.

Build, posture and exposure vary from patient to patient and image to image, whatever the findings.
"""

from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

FINDINGS = ("Cardiomegaly", "Effusion", "Mass", "Pneumothorax")


@dataclass(frozen=True)
class Anatomy:
    """One patient's build. Lengths are in coordinates that run from -1 to 1 across the image."""

    lung_width: float
    lung_height: float
    heart_width: float
    rib_spacing: float
    tissue: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Anatomy":
        sizes = rng.uniform([0.28, 0.58, 0.19, 0.15, 0.52], [0.34, 0.70, 0.26, 0.20, 0.66])
        return cls(*sizes.tolist())


def draw_chest(
    anatomy: Anatomy, findings: Collection[str], rng: np.random.Generator, size: int = 256
) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j].astype(np.float32)

    def ellipse(cx: float, cy: float, width: float, height: float, edge: float = 0.1) -> np.ndarray:
        """A mask that is 1 inside the ellipse, and fades to 0 across its edge."""
        return np.clip((1 - np.hypot((x - cx) / width, (y - cy) / height)) / edge + 0.5, 0, 1)

    width = anatomy.lung_width
    height = anatomy.lung_height
    centre = width + 0.07
    diaphragm = height * 0.72
    # A breath moves the vessels behind the ribs, so no two images are copies.
    vessels = _texture(rng, size, cells=40)
    image = 0.08 + (anatomy.tissue - 0.08) * ellipse(0, 0.35, 2 * width + 0.24, 1.35)
    sick_side = {name: rng.choice([-1, 1]) for name in FINDINGS}
    for side in (-1, 1):
        on_this_side = [name for name in findings if sick_side[name] == side]
        field = ellipse(side * centre, 0, width, height)
        field = field * (1 - ellipse(side * 0.3, diaphragm + 0.3, 0.5, 0.34))
        lung = 0.24 + 0.035 * vessels + 0.15 * ellipse(side * 0.17, 0, 0.12, 0.22, edge=1)
        if "Pneumothorax" in on_this_side:
            shrink = rng.uniform(0.55, 0.75)
            collapsed_lung = ellipse(
                side * (0.07 + width * shrink), 0.14, width * shrink, height * 0.8, 0.05
            )
            lung = 0.07 + (lung - 0.03) * collapsed_lung
        if "Mass" in on_this_side:
            cx, cy = side * (centre + rng.uniform(-0.06, 0.1)), rng.uniform(-0.35, 0.02)
            wide, tall = rng.uniform(0.08, 0.14, 2)
            lung += rng.uniform(0.25, 0.38) * ellipse(cx, cy, wide, tall, edge=0.3)
        if "Effusion" in on_this_side:
            meniscus = 0.35 * np.maximum(side * x - 0.25, 0) ** 2 / width
            level = diaphragm - rng.uniform(0.2, 0.42) - meniscus
            field *= 1 - 0.9 * np.clip((y - level) / 0.08, 0, 1)
        image += (lung - image) * field

    enlarged = rng.uniform(1.45, 1.8) if "Cardiomegaly" in findings else 1
    heart = ellipse(0.09, diaphragm - 0.2, anatomy.heart_width * enlarged, 0.24 + 0.04 * enlarged)
    image += (anatomy.tissue + 0.12 - image) * heart * 0.9
    ribs = np.cos(2 * np.pi * (y - 0.55 * x**2 + 0.18 * np.abs(x)) / anatomy.rib_spacing)
    image += 0.07 * np.clip(2 * ribs, 0, 1) * ellipse(0, -0.02, 2 * width + 0.13, height + 0.16)
    image += 0.16 * ellipse(0, 0, 0.07, 2, edge=0.5)

    degrees, zoom = rng.uniform(-5, 5), rng.uniform(0.92, 1.08)
    pose = cv2.getRotationMatrix2D((size / 2, size / 2), degrees, zoom)
    pose[:, 2] = pose[:, 2] + rng.uniform(-0.04, 0.04, 2) * size
    image = cv2.warpAffine(
        image.astype(np.float32), pose, (size, size), borderMode=cv2.BORDER_REPLICATE
    )
    image = np.clip(image, 0, 1) ** rng.uniform(0.8, 1.25) * rng.uniform(0.9, 1.15)
    image += 0.015 * _texture(rng, size, cells=6) + rng.normal(0, 0.012, image.shape)
    return (np.clip(image, 0, 1) * 255).astype(np.uint8)


def _texture(rng: np.random.Generator, size: int, cells: int) -> np.ndarray:
    noise = rng.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)

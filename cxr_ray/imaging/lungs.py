"""Finding the lungs, with the small network that `locator.md` describes."""

import threading
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cxr_ray.imaging.scaling import WHOLE_IMAGE, Box, box_slices, to_square


class Locator(NamedTuple):
    file: Path
    margin: float  # Each edge of the crop moves outward by this many times its expected error.
    # Nothing is cropped if an outer edge's expected error is over this share of the lungs' extent.
    max_error: float


# A model predicts with the crop that it was trained with, so never change or remove an entry. Add
# one instead. Its name ends in `hash_values` of the file, which a test checks.
LOCATORS = {"1-54fc92a2": Locator(Path(__file__).with_name("locator.onnx"), 2.5, 0.08)}
CROP_VERSION = "1-54fc92a2"  # the one that new studies use
INPUT_SIZE = 96
# The locator expects an error of about 0.01 for an upright chest, and of 0.04 for any other.
CLEARLY_UPRIGHT_ERROR = 0.02
MAX_FRONTAL_ERROR = 0.03
OUTWARD = np.array([-1, -1, 1, 1])
_this_thread = threading.local()


class Lungs(NamedTuple):
    boxes_24: np.ndarray  # a `Box` for each of the two lungs
    errors_24: np.ndarray  # how far off each edge is expected to be
    is_chest: bool
    locator: Locator

    def separate_boxes(self, margin: float = 0) -> np.ndarray:
        """A box for each lung, with each edge moved outward by `margin` times its error."""
        return np.clip(self.boxes_24 + OUTWARD * margin * self.errors_24, 0, 1)

    def joint_box(self, margin: float = 0) -> Box:
        boxes_24 = self.separate_boxes(margin)
        x0, y0 = boxes_24[:, :2].min(axis=0).tolist()
        x1, y1 = boxes_24[:, 2:].max(axis=0).tolist()
        return x0, y0, x1, y1

    def crop_box(self) -> Box:
        """The rectangle around both lungs, or the whole image if the locator is unsure."""
        box = np.array(self.joint_box())
        relative_limits = self.locator.max_error * np.tile(box[2:] - box[:2], 2)
        is_sure = self.is_chest and (np.abs(self.joint_box(1) - box) < relative_limits).all()
        return self.joint_box(self.locator.margin) if is_sure else WHOLE_IMAGE


def find_lungs(image: np.ndarray, crop_version: str = CROP_VERSION) -> Lungs:
    locator = LOCATORS[crop_version]
    networks = vars(_this_thread)  # An OpenCV network holds its input, so threads cannot share one.
    if crop_version not in networks:
        networks[crop_version] = cv2.dnn.readNetFromONNX(np.fromfile(locator.file, np.uint8))
    networks[crop_version].setInput(locator_input(image)[None, None])
    boxes, log_errors, chest_logit = np.split(networks[crop_version].forward().ravel(), [8, 16])
    errors = np.exp(log_errors.astype(float))
    return Lungs(
        boxes.astype(float).reshape(2, 4), errors.reshape(2, 4), chest_logit[0] > 0, locator
    )


def looks_frontal(image: np.ndarray, lungs: Lungs) -> bool:
    """Only a frontal view has a bright mediastinum. The locator has never seen a lateral view."""
    upper_chest = to_square(image[box_slices(lungs.joint_box(), image.shape)], 32)[4:20]
    mediastinum = upper_chest[:, 13:19]
    lung_fields = upper_chest[:, np.r_[5:11, 21:27]]
    return bool(lungs.is_chest and mediastinum.mean() > lung_fields.mean())


def is_clearly_frontal(image: np.ndarray, lungs: Lungs) -> bool:
    """A stricter test than `looks_frontal`, which an inverted chest, or one on its side, fails.

    In one of eight orientations almost any image looks frontal, but the locator is then unsure.
    """
    return looks_frontal(image, lungs) and bool(lungs.errors_24.mean() < MAX_FRONTAL_ERROR)


def turn_upright(
    image: np.ndarray, lungs: Lungs, crop_version: str = CROP_VERSION
) -> tuple[np.ndarray, Lungs]:
    """Undo any quarter turns and inverted grey levels, and return the image with its lungs.

    The orientation in which the locator is surest wins. An image that looks like a frontal chest in
    none is returned as it is.
    """
    candidates = [(image, lungs)] if looks_frontal(image, lungs) else []
    if candidates and lungs.errors_24.mean() < CLEARLY_UPRIGHT_ERROR:
        return image, lungs
    _, *other_orientations = product((image, 255 - image), range(4))
    if is_clearly_frontal(image, lungs):  # Of the wrong orientations, only upside down can be so.
        other_orientations = [(image, 2)]
    for grey_levels, turns in other_orientations:
        turned = np.ascontiguousarray(np.rot90(grey_levels, turns))
        turned_lungs = find_lungs(turned, crop_version)
        if looks_frontal(turned, turned_lungs):
            candidates.append((turned, turned_lungs))
    return min(candidates, key=lambda pair: pair[1].errors_24.mean(), default=(image, lungs))


def locator_input(image: np.ndarray) -> np.ndarray:
    small = to_square(image, INPUT_SIZE).astype(np.float32)
    return (small - small.mean()) / (small.std() + 1)

"""Decoding by content, never by extension."""

import os
from pathlib import Path

import cv2
import numpy as np

# Part of the store's key. Raise it whenever the same file could give other pixels.
DECODER_VERSION = 1


class UnreadableImage(ValueError):
    """The message is the cause."""


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """A radiograph as a 2-D uint8 array, bone bright."""
    try:
        return decode(Path(path).read_bytes())
    except UnreadableImage as error:
        raise UnreadableImage(f"{path}: {error}") from None


def decode(data: bytes) -> np.ndarray:
    if not data:
        raise UnreadableImage("the file is empty")
    try:
        # Grey at the file's own depth, and turned as its EXIF says.
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        image = None
    if image is None:
        is_dicom = data[128:132] == b"DICM"
        raise UnreadableImage("DICOM is not supported" if is_dicom else "cut off, or not an image")
    if not np.isfinite(image.max()) or image.min() == image.max():
        raise UnreadableImage("the image is blank")
    return _to_uint8(image)


def to_square(image: np.ndarray, size: int) -> np.ndarray:
    shrinks = min(image.shape) >= size
    return cv2.resize(
        image, (size, size), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


def _to_uint8(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    if image.dtype == np.uint16:
        # Detectors write 10, 12 or 14 bits into 16, and the file does not say which.
        white = 2 ** max(8, int(image.max()).bit_length()) - 1
        return cv2.convertScaleAbs(image, alpha=255 / white)
    return np.rint(np.interp(image, (image.min(), image.max()), (0, 255))).astype(np.uint8)

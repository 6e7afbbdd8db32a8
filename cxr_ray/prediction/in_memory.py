"""Turning bytes, open files, arrays and PIL images into the content of an image file."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from cxr_ray.errors import InputError
from cxr_ray.imaging.grey_levels import to_uint8

COLOUR_CHANNELS = (1, 3, 4)
PNG_MODES = ("1", "LA", "P", "RGB", "RGBA")


def each_input(images: Any) -> Iterator[Any]:
    """One image, or each of a list or a stack of them."""
    is_one = isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image)
    is_one = is_one or hasattr(images, "read") or _is_one_array(images)
    if not (is_one or isinstance(images, Iterable)):
        raise InputError(
            f"give paths, bytes, open files, arrays or PIL images, and not {images!r:.60}"
        )
    return iter([images] if is_one else images)


def to_file_content(image: Any) -> bytes:
    """Pixels are encoded without loss, so that they are then decoded like any file."""
    if hasattr(image, "read"):
        if isinstance(image, io.TextIOBase):
            raise InputError("open an image's file in binary mode, as with open(path, 'rb')")
        return image.read()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)
        if image.mode in PNG_MODES:
            image.save(file := io.BytesIO(), "PNG", compress_level=0)
            return file.getvalue()
        image = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    if not _is_one_array(image):
        shape = f" of shape {tuple(image.shape)}" if hasattr(image, "shape") else ""
        raise InputError(
            f"a {type(image).__name__}{shape} is no image; an array must be height × width"
        )
    return _encode(np.asarray(image))


def _is_one_array(value: Any) -> bool:
    """A third axis is taken for colour if it is first or last and has a fitting length."""
    shape = tuple(getattr(value, "shape", ())) if not hasattr(value, "columns") else ()
    if len(shape) == 3 and shape[0] in COLOUR_CHANNELS[1:] and shape[2] not in COLOUR_CHANNELS:
        raise InputError(
            f"an array of shape {shape} could be one colour image or several grey ones. Give "
            "height × width × 3 for the first, or a list for the second."
        )
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in COLOUR_CHANNELS or shape[0] == 1))


def _encode(pixels: np.ndarray) -> bytes:
    if not pixels.size or pixels.dtype.kind not in "uif" or not np.isfinite(pixels).all():
        raise InputError("an image's array must hold finite numbers")
    if pixels.ndim == 3 and pixels.shape[2] not in COLOUR_CHANNELS:
        pixels = pixels[0]
    if pixels.dtype.kind == "f" and pixels.max() > 1 and (pixels == pixels.round()).all():
        pixels = pixels.astype(np.int64)  # Whole grey levels then mean what they would in a file.
    if pixels.ndim == 3:  # OpenCV wants blue first.
        pixels = pixels[..., 2::-1] if pixels.shape[2] > 1 else pixels[..., 0]
    levels = to_uint8(np.ascontiguousarray(pixels))
    # BMP is much quicker, but OpenCV converts it to grey slightly differently from a colour PNG.
    return cv2.imencode(".bmp" if levels.ndim == 2 else ".png", levels)[1].tobytes()

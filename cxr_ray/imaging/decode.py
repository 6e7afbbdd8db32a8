"""Decoding an image file. Its content decides the format, and never its extension."""

import io
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cxr_ray.imaging.file_checks import MAX_PIXELS, UnreadableImage, is_dicom, require_size
from cxr_ray.imaging.grey_levels import to_uint8

# Raise this when any file could decode to other pixels. Models trained earlier still work.
DECODER_VERSION = 2
TIFF_PHOTOMETRIC_TAG = 262
JPEG_END = b"\xff\xd9"
FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "JPEG2000", "GIF")


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """A radiograph as a 2-D uint8 array, with bone bright. Raises ValueError if unreadable."""
    try:
        return decode(Path(path).read_bytes())
    except UnreadableImage as error:
        raise UnreadableImage(f"{path}: {error}") from None


def decode(data: bytes) -> np.ndarray:
    if not data:
        raise UnreadableImage("the file is empty")
    if is_dicom(data):
        from cxr_ray.imaging.dicom import decode_dicom

        image = decode_dicom(data)
    else:
        image = _decode_plain_image(data)
    return require_not_blank(image)


def require_not_blank(image: np.ndarray) -> np.ndarray:
    if image.min() == image.max():
        raise UnreadableImage("the image is blank")
    return image


def _decode_plain_image(data: bytes) -> np.ndarray:
    """Pillow checks the size in the header first, which OpenCV cannot do. OpenCV decodes faster."""
    try:
        with warnings.catch_warnings(action="ignore"):
            header = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(f"its pixels are over the limit of {MAX_PIXELS:,}") from None
    except (OSError, ValueError):
        is_page = data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
        cause = "HTML or XML, not an image" if is_page else "cut off, or not an image"
        raise UnreadableImage(cause) from None
    require_size(*header.size)
    image = _decode_with_opencv(data)
    if image is None and header.format == "JPEG":
        image = _decode_jpeg_without_its_end(data)
    if image is None or (image.dtype.kind == "f" and not np.isfinite(image).all()):
        raise UnreadableImage(f"the {header.format} file is cut off or damaged")
    # OpenCV inverts a white-is-zero TIFF only if it has eight bits.
    white_is_zero = (
        getattr(header, "tag_v2", {}).get(TIFF_PHOTOMETRIC_TAG) == 0 and image.dtype != np.uint8
    )
    return 255 - to_uint8(image) if white_is_zero else to_uint8(image)


def _decode_with_opencv(data: bytes) -> np.ndarray | None:
    """Grey at the file's own depth, and rotated as its EXIF says."""
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        return None


def _decode_jpeg_without_its_end(data: bytes) -> np.ndarray | None:
    """Decode a JPEG that lacks only its end marker, which some programs omit.

    It is decoded with and without filler bytes. If the two results differ, the file is cut off.
    """
    first, second = (
        _decode_with_opencv(data + filler + JPEG_END) for filler in (b"", b"\xa5" * 256)
    )
    return None if first is None or second is None or (first != second).any() else first

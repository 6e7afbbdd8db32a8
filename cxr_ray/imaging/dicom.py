"""DICOM pixels as a viewer shows them."""

import io
import tempfile
import warnings

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, pixel_array

from cxr_ray.imaging.dicom_display import displayed
from cxr_ray.imaging.file_checks import UnreadableImage, require_size
from cxr_ray.imaging.grey_levels import to_uint8


def decode_dicom(data: bytes) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # Real files break many small rules.
            return _displayed_pixels(pydicom.dcmread(io.BytesIO(data), force=True))
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:
        raise UnreadableImage("the DICOM file is cut off or damaged") from error


def _displayed_pixels(dataset: pydicom.Dataset) -> np.ndarray:
    require_size(dataset.get("Columns") or 0, dataset.get("Rows") or 0)
    if not dataset.get("PixelData"):
        raise UnreadableImage("the DICOM file holds no pixels, or is cut off")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnreadableImage("the DICOM file holds several frames")
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    _correct_colour_model(dataset)
    try:
        stored = _stored_values(dataset)
    except (RuntimeError, NotImplementedError) as error:
        encoding = dataset.file_meta.TransferSyntaxUID.name
        cause = f"its pixels are cut off, or cannot be decoded: {encoding}"
        raise UnreadableImage(cause) from error
    stored = _stored_bits(stored.astype(stored.dtype.newbyteorder("="), copy=False), dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return to_uint8(cv2.cvtColor(stored, cv2.COLOR_RGB2GRAY))
    return displayed(stored, dataset)


def _stored_values(dataset: pydicom.Dataset) -> np.ndarray:
    is_extended_jpeg = dataset.file_meta.TransferSyntaxUID == pydicom.uid.JPEGExtended12Bit
    if not is_extended_jpeg or dataset.BitsAllocated == 8:
        return pixel_array(dataset, correct_unused_bits=False)

    # GDCM decodes 12-bit lossy JPEG only from a file, and pydicom's plugin passes it no file.
    import gdcm

    with tempfile.TemporaryDirectory() as folder:
        dataset.save_as(path := f"{folder}/image.dcm", enforce_file_format=True)
        reader = gdcm.ImageReader()
        reader.SetFileName(path)
        pixels = reader.GetImage().GetBuffer() if reader.Read() else None
    if pixels is None:
        raise RuntimeError("GDCM cannot decode the pixels")
    values = np.frombuffer(pixels.encode("utf-8", "surrogateescape"), np.uint16)
    return values.reshape(dataset.Rows, dataset.Columns)


def _correct_colour_model(dataset: pydicom.Dataset) -> None:
    """A file that was decompressed may still claim the subsampled colours of its JPEG."""
    is_compressed = dataset.file_meta.TransferSyntaxUID.is_compressed
    has_all_samples = len(dataset.PixelData) >= 3 * dataset.Rows * dataset.Columns
    if (
        dataset.PhotometricInterpretation == "YBR_FULL_422"
        and has_all_samples
        and not is_compressed
    ):
        dataset.PhotometricInterpretation = "YBR_FULL"


def _stored_bits(values: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """Clear the bits beyond `BitsStored`, which may hold an overlay, unless the image uses them.

    If the image uses them, clearing them makes its levels wrap round, which shows as sudden jumps.
    """
    bits = dataset.BitsStored
    unused = 8 * values.itemsize - bits
    if unused <= 0 or np.array_equal(cleared := (values << unused) >> unused, values):
        return values
    shift = (dataset.get("HighBit") or 0) + 1 - bits
    if 0 < shift <= unused and not (values & (2**shift - 1)).any():
        return values >> shift

    def jumps(image: np.ndarray) -> int:
        return int((np.abs(np.diff(image.astype(np.int32), axis=1)) > 2 ** (bits - 1)).sum())

    return values if jumps(values) < jumps(cleared) else cleared

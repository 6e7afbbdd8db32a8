"""DICOM pixels as a viewer shows them."""

import io
import warnings

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_windowing, pixel_array

from cxr_ray.imaging.file_checks import UnreadableImage, require_size
from cxr_ray.imaging.grey_levels import stretch, to_uint8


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
    try:
        stored = pixel_array(dataset)
    except (RuntimeError, NotImplementedError) as error:
        encoding = dataset.file_meta.TransferSyntaxUID.name
        cause = f"its pixels are cut off, or cannot be decoded: {encoding}"
        raise UnreadableImage(cause) from error
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return to_uint8(cv2.cvtColor(stored, cv2.COLOR_RGB2GRAY))
    image = _apply_window(stored, dataset)
    return 255 - image if photometric == "MONOCHROME1" else image


def _apply_window(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    has_window = dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None
    if not has_window and not dataset.get("VOILUTSequence"):
        return _scale_without_window(stored, dataset)
    if stored.itemsize > 2:
        return _window_values(stored.ravel(), dataset).reshape(stored.shape)
    lowest = int(stored.min())  # A look-up table windows each level once, and not each pixel.
    table = _window_values(np.arange(lowest, int(stored.max()) + 1), dataset)
    return table[stored.astype(np.int32) - lowest]


def _window_values(levels: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    values = apply_modality_lut(levels, dataset)
    if dataset.get("VOILUTSequence"):
        # pydicom's own look-up wraps round where the table's entries are narrower than its index.
        item = dataset.VOILUTSequence[0]
        count, first, _ = item.LUTDescriptor
        data = item.LUTData
        if isinstance(data, bytes):
            data = np.frombuffer(data, "u1" if len(data) == count else "<u2")
        table = np.array(data, dtype=float)
        shown = table[np.clip(np.rint(values - first), 0, len(table) - 1).astype(int)]
        return stretch(shown[None], table.min(), table.max())[0]
    # The two extremes show what pydicom gives for the window's black and white.
    shown = apply_windowing(np.r_[-1e12, 1e12, values], dataset)
    return stretch(shown[None], shown[0], shown[1])[0, 2:]


def _scale_without_window(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    if (padding := stored == dataset.get("PixelPaddingValue")).any() and not padding.all():
        exposed = stored[~padding]
        black = (
            exposed.max() if dataset.PhotometricInterpretation == "MONOCHROME1" else exposed.min()
        )
        stored = np.where(padding, black, stored)
    if "ModalityLUTSequence" in dataset:
        return to_uint8(apply_modality_lut(stored, dataset))
    has_negative_slope = float(dataset.get("RescaleSlope") or 1) < 0
    return 255 - to_uint8(stored) if has_negative_slope else to_uint8(stored)

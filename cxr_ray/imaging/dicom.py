"""DICOM pixels as a viewer shows them."""

import io
import warnings

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, pixel_array

from cxr_ray.imaging.levels import scaled, to_uint8
from cxr_ray.imaging.limits import UnreadableImage, require_size


def decode_dicom(data: bytes) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # real files break many small rules
            return _shown(pydicom.dcmread(io.BytesIO(data), force=True))
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:
        raise UnreadableImage("the DICOM file is cut off or damaged") from error


def _shown(dataset: pydicom.Dataset) -> np.ndarray:
    require_size(dataset.get("Columns") or 0, dataset.get("Rows") or 0)
    if not dataset.get("PixelData"):
        raise UnreadableImage("the DICOM file holds no pixels, or is cut off")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnreadableImage("the DICOM file holds several frames")
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    stored = pixel_array(dataset)
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    kind = dataset.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return to_uint8(cv2.cvtColor(stored, cv2.COLOR_RGB2GRAY))
    image = _windowed(stored, dataset)
    return 255 - image if kind == "MONOCHROME1" else image


def _windowed(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    has_table = bool(dataset.get("VOILUTSequence"))
    if not has_table and not (
        dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None
    ):
        image = to_uint8(
            apply_modality_lut(stored, dataset) if "ModalityLUTSequence" in dataset else stored
        )
        return 255 - image if float(dataset.get("RescaleSlope") or 1) < 0 else image
    # Each level once, and not each pixel. The two extremes show the window's black and white.
    lowest = int(stored.min())
    levels = np.arange(lowest, int(stored.max()) + 1) if stored.itemsize <= 2 else stored.ravel()
    values = np.r_[-(2**30), 2**30, apply_modality_lut(levels, dataset)]
    shown = apply_voi_lut(np.rint(values).astype(np.int64) if has_table else values, dataset)
    table = scaled(shown[None], shown.min(), shown.max())[0, 2:]
    if stored.itemsize > 2:
        return table.reshape(stored.shape)
    return table[stored.astype(np.int32) - lowest]

"""From the values that a DICOM file stores to the grey levels that a viewer shows."""

import math
from collections.abc import MutableSequence

import numpy as np
import pydicom
from pydicom.pixels import apply_modality_lut, apply_windowing

from cxr_ray.imaging.grey_levels import stretch, to_uint8

# A window that was made for another bit depth leaves few levels, or makes most of the film white or
# black. Such a window is not used.
MIN_RANGE_OF_A_WINDOW = 48
MAX_SHARE_CLIPPED = 0.5
VOI_FUNCTIONS = ("LINEAR", "LINEAR_EXACT", "SIGMOID")


def displayed(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """A grey image as uint8, with bone bright and any padding black."""
    is_padding = _padding(stored, header)
    if is_padding is not None:
        stored = np.where(is_padding, stored[~is_padding].min(), stored)
    image = through_window(stored, header)
    if (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    ):
        image = 255 - image
    if is_padding is not None:
        image[is_padding] = 0
    return image


def through_window(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """Apply the VOI look-up table or window if one fits the values, or else show the full range."""
    if stored.itemsize > 2:
        levels, indices = stored.ravel(), np.arange(stored.size).reshape(stored.shape)
    else:  # Windowing each level once is faster than windowing every pixel.
        levels = np.arange(int(stored.min()), int(stored.max()) + 1)
        indices = stored.astype(np.int32) - levels[0]
    values = _modality_values(levels, header)
    for show in (_through_table, _through_centre_and_width):
        if (shown := show(values, header)) is not None and _fits(shown, values, indices[::4, ::4]):
            return shown[indices]
    if _first_table(header, "ModalityLUTSequence"):
        return to_uint8(apply_modality_lut(stored, header))
    return 255 - to_uint8(stored) if _number(header, "RescaleSlope", 1) < 0 else to_uint8(stored)


def _modality_values(levels: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    if _first_table(header, "ModalityLUTSequence"):
        return apply_modality_lut(levels, header).astype(float)
    slope = _number(header, "RescaleSlope", 1) or 1.0
    return levels * slope + _number(header, "RescaleIntercept", 0)


def _through_table(values: np.ndarray, header: pydicom.Dataset) -> np.ndarray | None:
    """pydicom's own look-up wraps round where the table's entries are narrower than its index."""
    if not (item := _first_table(header, "VOILUTSequence")):
        return None
    count, first, _ = item.LUTDescriptor
    data = item.LUTData
    if isinstance(data, bytes):
        data = np.frombuffer(data, "u1" if len(data) == count else "<u2")
    table = np.array(data, dtype=float)
    shown = table[np.clip(np.rint(values - first), 0, len(table) - 1).astype(int)]
    return stretch(shown[None], table.min(), table.max())[0]


def _through_centre_and_width(values: np.ndarray, header: pydicom.Dataset) -> np.ndarray | None:
    centre, width = _number(header, "WindowCenter", math.nan), _number(header, "WindowWidth", 0)
    if math.isnan(centre) or width < 1:
        return None
    function = header.get("VOILUTFunction")
    window = pydicom.Dataset()  # pydicom gets only the fields that have been checked.
    window.WindowCenter = centre
    window.WindowWidth = width
    window.VOILUTFunction = function if function in VOI_FUNCTIONS else "LINEAR"
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored = 16
    window.PixelRepresentation = 0
    return stretch(apply_windowing(values.astype(float), window)[None], 0, 2**16 - 1)[0]


def _fits(shown: np.ndarray, values: np.ndarray, sample: np.ndarray) -> bool:
    """Whether a window leaves enough grey levels, and clips few enough pixels.

    Pixels at the film's own extremes, such as a black frame, do not count as clipped.
    """
    sampled_values = values[sample]
    is_inner = (sampled_values > sampled_values.min()) & (sampled_values < sampled_values.max())
    levels = shown[sample][is_inner]
    if not levels.size:
        return True
    clipped = max((levels == 0).mean(), (levels == 255).mean())
    return bool(np.ptp(levels) >= MIN_RANGE_OF_A_WINDOW and clipped <= MAX_SHARE_CLIPPED)


def _padding(stored: np.ndarray, header: pydicom.Dataset) -> np.ndarray | None:
    """The pixels that lie outside the film, or None if there are none."""
    value, limit = header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")
    if not isinstance(value, int):
        return None
    low, high = sorted([value, limit if isinstance(limit, int) else value])
    is_padding = (stored >= low) & (stored <= high)
    return is_padding if is_padding.any() and not is_padding.all() else None


def _first_table(header: pydicom.Dataset, name: str) -> pydicom.Dataset | None:
    """A sequence's first look-up table, or None if the sequence or its item is absent or empty."""
    items = header.get(name) or [pydicom.Dataset()]
    return items[0] if items[0].get("LUTDescriptor") and items[0].get("LUTData") else None


def _number(header: pydicom.Dataset, name: str, default: float) -> float:
    """A field's first number. pydicom refuses the decimal commas that some machines write."""
    element = header.get_item(name)
    value = element.value if element else None
    if isinstance(value, bytes):
        value = value.decode("ascii", "replace").strip("\0 ").split("\\")
    if isinstance(value, MutableSequence):
        value = value[0] if value else None
    try:
        return float(str(value).replace(",", "."))
    except ValueError:
        return default

"""Heat maps, drawn over the image that they came from."""

import cv2
import numpy as np

from cxr_ray.imaging.scaling import Box, box_slices

PEAK_OPACITY = 0.55
MIN_SIZE_FOR_HEAT_MAPS = 128  # Below it, DenseNet's last feature maps have at most 3 × 3 cells.


def to_image_size(heat_HW: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """The heat map of a crop, over the whole image and scaled to a peak of 1."""
    whole = np.zeros(shape, dtype=np.float32)
    part = whole[box_slices(box, shape)]
    part[:] = cv2.resize(heat_HW, part.shape[::-1], interpolation=cv2.INTER_CUBIC).clip(min=0)
    return whole / (whole.max() or 1)


def with_caption(image_HW3: np.ndarray, text: str) -> np.ndarray:
    """The same image, with white text on black in its lower left corner."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    scale = image_HW3.shape[1] / 800
    (width, height), descent = cv2.getTextSize(text, font, scale, 1)
    captioned_HW3 = image_HW3.copy()
    captioned_HW3[-(height + 2 * descent) :, : width + 2 * descent] = 0
    origin = (descent, len(image_HW3) - descent)
    return cv2.putText(captioned_HW3, text, origin, font, scale, (255, 255, 255), 1, cv2.LINE_AA)


def overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The grey image with the heat in colour, as BGR."""
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    opacity = PEAK_OPACITY * heat[..., None]
    return (opacity * colours + (1 - opacity) * image[..., None]).astype(np.uint8)

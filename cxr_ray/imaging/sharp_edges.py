"""Where an image has sharp edges. Burnt-in text, tags and plates have them, and tissue has few."""

import cv2
import numpy as np

from cxr_ray.imaging.lungs import Lungs
from cxr_ray.imaging.scaling import box_slices, to_square

GRID_SIZE = 20  # cells across the image
CELL_SIZE = 16  # pixels across a cell
# Only the part of the Laplacian above this many grey levels counts. The limit is higher in the
# lungs, since a disease can draw a fairly sharp line there, as a pneumothorax does.
MIN_EDGE = 15
MIN_EDGE_IN_LUNGS = 50
NOISE_FACTOR = 3  # This many times the image's median Laplacian is added to both limits.
LUNG_MARGIN = 1.5  # in expected errors of the locator


def edge_strengths(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    """For each cell of a grid over the whole image, the mean strength of its sharp edges."""
    edges = np.abs(cv2.Laplacian(to_square(image, GRID_SIZE * CELL_SIZE), cv2.CV_32F))
    limits = np.full_like(edges, MIN_EDGE)
    for box in lungs.separate_boxes(LUNG_MARGIN):
        limits[box_slices(box, limits.shape)] = MIN_EDGE_IN_LUNGS
    excess = np.maximum(edges - limits - NOISE_FACTOR * np.median(edges[::4, ::4]), 0)
    return cv2.resize(excess, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)

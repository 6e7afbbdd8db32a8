"""Finding burnt-in side markers and text, by the first three of CoVScreen's four steps."""

import cv2
import numpy as np

from cxr_ray.imaging.lungs import Lungs

# Lengths are shares of the image's longer side.
THICKEST = 0.07  # stroke or lead plate
GAP = 0.012  # between the letters of a word
SIZES = (0.012, 0.16)  # of a marker's shorter side
LONGEST = 0.6
LINE = 0.4  # an unbroken edge this long is no text
MOST_ASPECT = 25
EDGE_STEPS = (16, 24)  # limits on Otsu's threshold, which splits even an image without markers
LEVELS = (1, 1.6, 2.5, 4)  # times that threshold; the higher ones part text from a wire or a bone
LEAST_EDGE = 12  # mean step in its box, beyond that rise
MOST_ONE_WAY = 0.88  # the share of its edges that run in one direction
LEAST_RISE = 1.55  # of its edges over those around it
SHOULDER = (0.45, 0.33)  # width and height of the corner of a lung's box that holds no lung
CENTRE = np.array([[0.1, 0.1, 0.5, 0.9], [0.5, 0.1, 0.9, 0.9]])  # shielded if no lungs are found
CLEARANCE = 0.024  # twice the distance that a marker keeps from a lung field
LUNG_MARGIN = 0.7  # in expected errors of the locator


def find_markers(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    """A mask of the markers that lie wholly outside the lung fields."""
    side = max(image.shape)
    # 1. A low-pass and a high-pass filter, and Otsu's threshold.
    smooth = cv2.GaussianBlur(image, (3, 3), 0.5)
    edges = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, _kernel(3, 3))
    thick = _kernel(THICKEST * side, THICKEST * side)
    closed, opened = (
        cv2.morphologyEx(smooth, way, thick) for way in (cv2.MORPH_CLOSE, cv2.MORPH_OPEN)
    )
    narrow = cv2.subtract(closed, opened)
    edges = cv2.min(edges, cv2.dilate(narrow, _kernel(3, 3)))  # not the outline of the body
    for line in (_kernel(LINE * side, 1), _kernel(1, LINE * side)):  # nor a frame
        edges = cv2.subtract(edges, cv2.morphologyEx(edges, cv2.MORPH_OPEN, line))
    threshold = np.clip(cv2.threshold(edges, 0, 255, cv2.THRESH_OTSU)[0], *EDGE_STEPS)

    boxes_24 = lungs.each(LUNG_MARGIN) if lungs.is_chest else CENTRE
    fields, mask = lung_fields(boxes_24, image.shape), np.zeros_like(image)
    too_near = cv2.dilate(fields.astype(np.uint8), _kernel(CLEARANCE * side, CLEARANCE * side))
    outside = cv2.copyTo(edges, (~fields).view(np.uint8))  # a lung is full of contours to reject
    for level in LEVELS:
        # 2. Join the letters of a word into one contour.
        binary = cv2.threshold(outside, level * threshold, 255, cv2.THRESH_BINARY)[1]
        words = cv2.morphologyEx(binary, cv2.MORPH_CLOSE, _kernel(GAP * side, GAP * side / 2))
        for contour in cv2.findContours(words, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            # 3. Keep the contours with the area and shape of text.
            x, y, width, height = cv2.boundingRect(contour)
            if not _has_size_of_text(*sorted((width / side, height / side))):
                continue
            box, around = (
                np.s_[max(y - pad, 0) : y + height + pad, max(x - pad, 0) : x + width + pad]
                for pad in (1, side // 50)
            )
            columns, rows = contour[:, 0].T
            in_lung = too_near[rows, columns].any()
            if not in_lung and _stands_out(smooth[box], edges[box], edges[around]):
                cv2.fillPoly(mask, [cv2.convexHull(contour)], 255)
    return cv2.copyTo(cv2.dilate(mask, _kernel(3, 3)), (~fields).view(np.uint8))


def lung_fields(boxes_24: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A mask of both boxes and what lies between them, less the corners over the shoulders."""
    points = []
    for (x0, y0, x1, y1), outer_is_left in zip(boxes_24, (True, False), strict=True):
        outer, inner = (x0, x1) if outer_is_left else (x1, x0)
        apex, flank = outer + SHOULDER[0] * (inner - outer), y0 + SHOULDER[1] * (y1 - y0)
        points += [(inner, y0), (apex, y0), (outer, flank), (outer, y1), (inner, y1)]
    corners = np.rint(np.multiply(points, shape[::-1]) - 0.5).astype(np.int32)
    lungs = [corners[:5], corners[5:]]
    top, bottom = max(corners[[0, 5], 1]), min(corners[[4, 9], 1])
    mask = np.zeros(shape, dtype=np.uint8)
    mask[top : bottom + 1, corners[0, 0] : corners[5, 0]] = 1
    for lung in lungs:
        cv2.fillConvexPoly(mask, lung, 1)
    return mask > 0


def _has_size_of_text(shorter: float, longer: float) -> bool:
    return SIZES[0] <= shorter <= SIZES[1] and longer <= min(LONGEST, MOST_ASPECT * shorter)


def _stands_out(pixels: np.ndarray, edges: np.ndarray, edges_around: np.ndarray) -> bool:
    """Text has edges in all directions and quiet around it, unlike a piece of a rib or a wire."""
    inside = int(edges.sum())
    outside = (int(edges_around.sum()) - inside) / max(edges_around.size - edges.size, 1)
    if inside / edges.size < LEAST_RISE * outside + LEAST_EDGE:
        return False
    slopes = np.reshape(cv2.spatialGradient(pixels), (2, -1)).astype(np.float32)
    weaker, stronger = np.linalg.eigvalsh(slopes @ slopes.T)
    return stronger < MOST_ONE_WAY * (weaker + stronger)


def _kernel(width: float, height: float) -> np.ndarray:
    return np.ones((int(height) | 1, int(width) | 1), dtype=np.uint8)

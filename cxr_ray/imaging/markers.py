"""Finding burnt-in side markers and text, by the first three of CoVScreen's four steps."""

import cv2
import numpy as np

from cxr_ray.imaging.lungs import Lungs

# These lengths are shares of the image's longer side.
MAX_STROKE = 0.07  # the thickness of a letter's stroke or of a lead plate
LETTER_GAP = 0.012
MARKER_HEIGHTS = (0.012, 0.16)
MAX_MARKER_LENGTH = 0.6
LINE_LENGTH = 0.4  # An unbroken edge of this length is a line, and not text.
LUNG_CLEARANCE = 0.024  # twice the distance that a marker keeps from a lung field

MAX_ASPECT_RATIO = 25
OTSU_LIMITS = (16, 24)  # Otsu's threshold is clipped, since an image may have no markers.
THRESHOLD_FACTORS = (1, 1.6, 2.5, 4)  # The higher ones separate text from a wire or a bone.
MIN_EDGE_RATIO = 1.55  # A marker's edges are this many times as strong as those around it,
MIN_EDGE_EXCESS = 12  # and stronger by this many grey levels besides.
MAX_SHARE_IN_ONE_DIRECTION = 0.88
SHOULDER = (0.45, 0.33)  # width and height of the corner of a lung's box that holds no lung
USUAL_LUNG_BOXES = np.array([[0.1, 0.1, 0.5, 0.9], [0.5, 0.1, 0.9, 0.9]])
LUNG_MARGIN = 0.7  # in expected errors of the locator


def find_markers(image: np.ndarray, lungs: Lungs) -> np.ndarray:
    """A mask of the markers that lie wholly outside the lung fields."""
    side = max(image.shape)
    # Step 1: a low-pass filter, a high-pass filter and Otsu's threshold.
    smooth = cv2.GaussianBlur(image, (3, 3), 0.5)
    edges = _edges_of_narrow_shapes(smooth, side)
    threshold = np.clip(cv2.threshold(edges, 0, 255, cv2.THRESH_OTSU)[0], *OTSU_LIMITS)

    boxes_24 = lungs.separate_boxes(LUNG_MARGIN) if lungs.is_chest else USUAL_LUNG_BOXES
    in_lungs = lung_field_mask(boxes_24, image.shape)
    clearance = _kernel(LUNG_CLEARANCE * side, LUNG_CLEARANCE * side)
    near_lungs = cv2.dilate(in_lungs.astype(np.uint8), clearance)
    outside_edges = cv2.copyTo(edges, (~in_lungs).view(np.uint8))
    letter_gap = _kernel(LETTER_GAP * side, LETTER_GAP * side / 2)
    mask = np.zeros_like(image)
    for factor in THRESHOLD_FACTORS:
        # Step 2: join the letters of a word into one contour.
        binary = cv2.threshold(outside_edges, factor * threshold, 255, cv2.THRESH_BINARY)[1]
        words = cv2.morphologyEx(binary, cv2.MORPH_CLOSE, letter_gap)
        for contour in cv2.findContours(words, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            # Step 3: keep the contours that have the size and the look of text.
            columns, rows = contour[:, 0].T
            if _looks_like_text(contour, smooth, edges) and not near_lungs[rows, columns].any():
                cv2.fillPoly(mask, [cv2.convexHull(contour)], 255)
    return cv2.copyTo(cv2.dilate(mask, _kernel(3, 3)), (~in_lungs).view(np.uint8))


def lung_field_mask(boxes_24: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Both lungs' boxes and what lies between them, without the corners over the shoulders."""
    mask = np.zeros(shape, dtype=np.uint8)
    inner_edges = []
    for (x0, y0, x1, y1), is_on_the_left in zip(boxes_24, (True, False), strict=True):
        outer, inner = (x0, x1) if is_on_the_left else (x1, x0)
        apex_x = outer + SHOULDER[0] * (inner - outer)
        shoulder_y = y0 + SHOULDER[1] * (y1 - y0)
        points = [(inner, y0), (apex_x, y0), (outer, shoulder_y), (outer, y1), (inner, y1)]
        corners = np.rint(np.multiply(points, shape[::-1]) - 0.5).astype(np.int32)
        cv2.fillConvexPoly(mask, corners, 1)
        inner_edges.append((*corners[0], corners[-1, 1]))
    (left, right), tops, bottoms = zip(*inner_edges, strict=True)
    mask[max(tops) : min(bottoms) + 1, left:right] = 1
    return mask > 0


def _edges_of_narrow_shapes(image: np.ndarray, side: int) -> np.ndarray:
    """Edges, except the outline of the body and long straight lines."""
    edges = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _kernel(3, 3))
    stroke = _kernel(MAX_STROKE * side, MAX_STROKE * side)
    closed = cv2.morphologyEx(image, cv2.MORPH_CLOSE, stroke)
    narrow_shapes = cv2.subtract(closed, cv2.morphologyEx(image, cv2.MORPH_OPEN, stroke))
    edges = cv2.min(edges, cv2.dilate(narrow_shapes, _kernel(3, 3)))
    for line in (_kernel(LINE_LENGTH * side, 1), _kernel(1, LINE_LENGTH * side)):
        edges = cv2.subtract(edges, cv2.morphologyEx(edges, cv2.MORPH_OPEN, line))
    return edges


def _looks_like_text(contour: np.ndarray, image: np.ndarray, edges: np.ndarray) -> bool:
    """Text has edges in all directions and few around it, unlike a piece of a rib or a wire."""
    x, y, width, height = cv2.boundingRect(contour)
    side = max(image.shape)
    shorter, longer = sorted((width / side, height / side))
    is_too_long = longer > min(MAX_MARKER_LENGTH, MAX_ASPECT_RATIO * shorter)
    if is_too_long or not MARKER_HEIGHTS[0] <= shorter <= MARKER_HEIGHTS[1]:
        return False

    def cut_out(values: np.ndarray, pad: int) -> np.ndarray:
        return values[max(y - pad, 0) : y + height + pad, max(x - pad, 0) : x + width + pad]

    inner, outer = cut_out(edges, 1), cut_out(edges, side // 50)
    mean_around = (int(outer.sum()) - int(inner.sum())) / max(outer.size - inner.size, 1)
    if inner.mean() < MIN_EDGE_RATIO * mean_around + MIN_EDGE_EXCESS:
        return False
    gradients = np.reshape(cv2.spatialGradient(cut_out(image, 1)), (2, -1)).astype(np.float32)
    weaker, stronger = np.linalg.eigvalsh(gradients @ gradients.T)
    return bool(stronger < MAX_SHARE_IN_ONE_DIRECTION * (weaker + stronger))


def _kernel(width: float, height: float) -> np.ndarray:
    """A rectangle whose sides are odd, so that it has a centre."""
    return np.ones((int(height) | 1, int(width) | 1), dtype=np.uint8)

"""Contact sheets, to look at what a figure cannot show."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np


def write_sheet(path: Path, tiles: Sequence[np.ndarray], columns: int) -> None:
    rows = [tiles[n : n + columns] for n in range(0, len(tiles) - columns + 1, columns)]
    cv2.imwrite(str(path), np.vstack([np.hstack(row) for row in rows]))

"""What a selection method gives."""

from typing import NamedTuple

import numpy as np

NO_BUCKET = -1


class Selection(NamedTuple):
    selected_N: np.ndarray
    similarity_N: np.ndarray  # to the class's centroid, or NaN
    bucket_N: np.ndarray  # from the least similar, or NO_BUCKET
    discarded_N: np.ndarray  # by the threshold

    @classmethod
    def of_nothing(cls, count: int) -> "Selection":
        return cls(
            np.zeros(count, dtype=bool),
            np.full(count, np.nan, dtype=np.float32),
            np.full(count, NO_BUCKET, dtype=np.int32),
            np.zeros(count, dtype=bool),
        )

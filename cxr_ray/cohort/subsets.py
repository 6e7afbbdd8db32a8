"""Balanced subsets (CoVScreen, 3.3)."""

import numpy as np
import pandas as pd

from cxr_ray.cohort.cohort import rarest_finding


def drawn(labels_NC: np.ndarray, names_N: np.ndarray, equal: bool, most: int | None) -> np.ndarray:
    """Which images to keep, each counting for its rarest finding.

    An image's lot comes from its name, so studies that differ in one class share the others.
    """
    classes = pd.Series(rarest_finding(labels_NC))
    limit = min(most or len(classes), classes.value_counts().min() if equal else len(classes))
    lots = pd.Series(pd.util.hash_array(names_N.astype(object)))
    return (lots.groupby(classes).rank(method="first") <= limit).to_numpy()

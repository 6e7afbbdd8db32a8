"""Groups: the images that must stay on one side of every split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def join_groups(patients_N: np.ndarray, pairs_P2: np.ndarray) -> np.ndarray:
    """Join the patients of each pair of images. A group takes the first name of its patients."""
    codes_N, names = pd.factorize(patients_N, sort=True)
    links = coo_array((np.ones(len(pairs_P2)), tuple(codes_N[pairs_P2].T)), shape=(len(names),) * 2)
    _, components = connected_components(links, directed=False)
    _, first_patient = np.unique(components, return_index=True)
    return names[first_patient[components[codes_N]]]

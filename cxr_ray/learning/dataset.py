"""The images that a run trains or validates on."""

from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from cxr_ray.learning.criteria import Targets


class Arrays(Protocol):
    """An array for each image, such as the rows of one large array or of memory-mapped shards."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Dataset(NamedTuple):
    # Square uint8 images, or what a frozen network made of them: activations or grid features.
    inputs: Arrays
    targets: Targets
    sites_N: Tensor | None = None  # for the validation loss

    def has_several_sites(self) -> bool:
        return self.sites_N is not None and len(self.sites_N.unique()) > 1

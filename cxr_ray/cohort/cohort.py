"""The images that a study uses, as arrays in one fixed order."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Cohort:
    labels_NC: np.ndarray  # 1, 0, or -1 for unknown
    groups_N: np.ndarray  # integers
    sources_N: np.ndarray  # integers
    given_roles_N: np.ndarray  # a `Role`, or -1
    sites_N: np.ndarray  # integers: the sources, with one hospital's counted as one
    searched_N: np.ndarray  # a search chose the settings on it, so it is never tested

    def __len__(self) -> int:
        return len(self.labels_NC)

    def subset(self, rows: np.ndarray) -> "Cohort":
        return Cohort(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def primary_N(self) -> np.ndarray:
        return rarest_finding(self.labels_NC)


def rarest_finding(labels_NC: np.ndarray) -> np.ndarray:
    """The one class that each image counts for. Images with no finding are class C."""
    positive_NC = labels_NC == 1
    counts_NC = np.where(positive_NC, positive_NC.sum(axis=0), len(labels_NC) + 1)
    return np.where(positive_NC.any(axis=1), counts_NC.argmin(axis=1), labels_NC.shape[1])

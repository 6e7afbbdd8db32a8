"""The images that a study uses, as arrays in one fixed order."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd


class Role(IntEnum):
    train = 0
    val = 1
    test = 2
    unused = 3  # The image's group is left out by `split.train_share`.


USED_ROLES = (Role.train, Role.val, Role.test)


@dataclass(frozen=True)
class Cohort:
    labels_NC: np.ndarray  # 1, 0, or -1 for unknown
    groups_N: np.ndarray  # the number of each image's patient. Patients who share a copy are one.
    sources_N: np.ndarray
    given_roles_N: np.ndarray  # the `Role` that the source gives, or -1
    sites_N: np.ndarray  # like `sources_N`, but sources with the same hospital's images are one
    never_tested_N: np.ndarray  # True if a search or the starting weights saw the image's group
    site_folds_N: np.ndarray | None = None  # In a split by site, the fold that tests it, or -1.

    def __len__(self) -> int:
        return len(self.labels_NC)

    def subset(self, rows: np.ndarray) -> "Cohort":
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: x[rows] for name, x in arrays.items() if x is not None})

    @cached_property
    def primary_class_N(self) -> np.ndarray:
        return rarest_finding(self.labels_NC)


def site_numbers(images: pd.DataFrame) -> np.ndarray:
    """A number for each image's site, in the alphabetical order of the sites."""
    return pd.factorize(images["site"], sort=True)[0]


def given_roles(images: pd.DataFrame) -> np.ndarray:
    roles = {role.name: role for role in USED_ROLES}
    return np.array([roles.get(name, -1) for name in images["given_role"]], np.int8)


def rarest_finding(labels_NC: np.ndarray) -> np.ndarray:
    """The column of each image's rarest positive finding, or C if it has no finding."""
    positive_NC = labels_NC == 1
    class_sizes_NC = np.where(positive_NC, positive_NC.sum(axis=0), len(labels_NC) + 1)
    return np.where(positive_NC.any(axis=1), class_sizes_NC.argmin(axis=1), labels_NC.shape[1])


def sample_by_class(
    labels_NC: np.ndarray, names_N: np.ndarray, balance: bool, limit: int | None
) -> np.ndarray:
    """A mask of at most `limit` images of each class, or of equally many (CoVScreen, 3.3).

    The random order comes from the images' names, so studies that differ in one class get the same
    images of the others.
    """
    classes = pd.Series(rarest_finding(labels_NC))
    limit = min(limit or len(classes), classes.value_counts().min() if balance else len(classes))
    random_order = pd.Series(pd.util.hash_array(names_N.astype(object)))
    return (random_order.groupby(classes).rank(method="first") <= limit).to_numpy()

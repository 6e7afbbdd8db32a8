"""From findings to the classes of a study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import (
    NORMAL,
    PNEUMONIA,
    PNEUMONIAS,
    in_order,
    spelled,
)
from cxr_ray.errors import InputError
from cxr_ray.study.settings import Task

MAX_CLASSES = 500


def label_matrix(images: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    """Images by classes: 1, 0, or -1 for unknown."""
    codes, distinct = pd.factorize(images["findings"].to_numpy())
    rows = [[known.label(name) for name in classes] for known in distinct]
    return np.array(rows, dtype=np.int8).reshape(len(distinct), len(classes))[codes]


def named_findings(images: pd.DataFrame) -> tuple[str, ...]:
    return in_order(name for known in set(images["findings"]) for name in known.present)


def choose_classes(images: pd.DataFrame, task: Task) -> tuple[str, ...]:
    """The classes in the sources' spelling. By default, every finding that can be learned."""
    named = named_findings(images)
    if task.classes is None:
        if len(named) > MAX_CLASSES:
            raise InputError(
                f"the sources name {len(named):,} findings and the limit is {MAX_CLASSES}; check "
                "the labels, or list the wanted ones in task.classes"
            )
        usable = images[images["excluded"].isna()]
        offered = [name for name in named if name != NORMAL or task.kind == "multiclass"]
        labels_NC = label_matrix(usable, offered)
        learnable = (labels_NC == 1).any(axis=0) & (labels_NC == 0).any(axis=0)
        # With nothing to learn, `require_both_labels` says why.
        return (
            tuple(n for n, ok in zip(offered, learnable, strict=True) if ok)
            or named[:1]
            or (NORMAL,)
        )
    classes: list[str] = []
    for wanted in task.classes:
        name = spelled(wanted, named, "task.classes")
        if name in classes:
            raise InputError(f"task.classes: {name!r} is listed twice")
        classes.append(name)
    return tuple(classes)


def exclude_outside_task(images: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Give a reason to the images that the task cannot use."""
    classes = task.classes or ()
    labels_NC = label_matrix(images, classes)
    positives_N = (labels_NC == 1).sum(axis=1)
    if PNEUMONIA in classes:  # a pneumonia and its cause are one finding
        positives_N -= (labels_NC[:, [name in PNEUMONIAS for name in classes]] == 1).any(axis=1)
    rules = {
        "nothing is known about the study's classes": (labels_NC < 0).all(axis=1),
        "in none of the study's classes": (positives_N == 0) & (task.kind == "multiclass"),
        "several findings": (positives_N > 1) & (task.several_findings == "exclude"),
    }
    excluded = images["excluded"].copy()
    for reason, applies in rules.items():
        excluded[applies & excluded.isna()] = reason
    return images.assign(excluded=excluded)


def require_both_labels(images: pd.DataFrame, task: Task) -> None:
    classes = task.classes or ()
    if task.kind == "multiclass" and len(classes) < 2:
        raise InputError("task.kind: multiclass needs at least two classes in task.classes")
    labels_NC = label_matrix(images[images["excluded"].isna()], classes)
    for name, labels_N in zip(classes, labels_NC.T, strict=True):
        if not (labels_N == 1).any():
            raise InputError(
                f"no usable image has {name!r}; add a source that does, or list other task.classes"
            )
        if not (labels_N == 0).any():
            raise InputError(
                f"no usable image is known not to have {name!r}; add such images, or put "
                f"`rules_out: [{name}]` on a source whose labels would have named it"
            )

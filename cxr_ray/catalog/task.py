"""From the findings that the sources name to the classes of a study."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import NORMAL, PNEUMONIA, PNEUMONIAS, resolve_finding, sort_findings
from cxr_ray.errors import InputError
from cxr_ray.study.settings import TaskSettings

MAX_CLASSES = 500


def label_matrix(images: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    """A row for each image and a column for each class, with 1, 0, or -1 for unknown."""
    codes, distinct = pd.factorize(images["labels"].to_numpy())
    rows = [[labels.value(name) for name in classes] for labels in distinct]
    return np.array(rows, dtype=np.int8).reshape(len(distinct), len(classes))[codes]


def has_both_labels(labels: np.ndarray) -> np.ndarray:
    """Whether a class has both a positive and a negative image. For a matrix, one per class."""
    return (labels == 1).any(axis=0) & (labels == 0).any(axis=0)


def positive_findings(images: pd.DataFrame) -> tuple[str, ...]:
    return sort_findings(name for labels in set(images["labels"]) for name in labels.positive)


def choose_classes(images: pd.DataFrame, task: TaskSettings) -> tuple[str, ...]:
    """The classes in the sources' spelling. By default, every finding that can be learned."""
    findings = positive_findings(images)
    if task.classes:
        classes = tuple(resolve_finding(name, findings, "task.classes") for name in task.classes)
        if repeated := [name for name in classes if classes.count(name) > 1]:
            raise InputError(f"task.classes: {repeated[0]!r} is listed twice")
        return classes
    if len(findings) > MAX_CLASSES:
        raise InputError(
            f"the sources name {len(findings):,} findings and the limit is {MAX_CLASSES}; check "
            "the labels, or list the wanted ones in task.classes"
        )
    candidates = [name for name in findings if name != NORMAL or task.kind == "multiclass"]
    labels_NC = label_matrix(images[images["excluded"].isna()], candidates)
    learnable = tuple(compress(candidates, has_both_labels(labels_NC)))
    if task.kind == "multiclass" and _has_a_cause_for_every_pneumonia(images, learnable):
        learnable = tuple(name for name in learnable if name != PNEUMONIA)
    # If nothing can be learned, any class will do: `require_learnable` then explains why.
    return learnable or findings[:1] or (NORMAL,)


def _has_a_cause_for_every_pneumonia(images: pd.DataFrame, classes: Sequence[str]) -> bool:
    """Whether each image with Pneumonia also has a class such as Viral Pneumonia.

    In a multiclass task, each image then counts for its cause, and none for Pneumonia itself.
    """
    causes = PNEUMONIAS.intersection(classes)
    usable_labels = set(images.loc[images["excluded"].isna(), "labels"])
    return bool(causes) and all(
        x.positive & causes for x in usable_labels if PNEUMONIA in x.positive
    )


def exclude_outside_task(images: pd.DataFrame, task: TaskSettings) -> pd.DataFrame:
    """Give a reason in `excluded` to each image that the task cannot use."""
    classes = task.classes or ()
    labels_NC = label_matrix(images, classes)
    positives_N = (labels_NC == 1).sum(axis=1)
    if PNEUMONIA in classes:  # A pneumonia and its cause count as one finding.
        positives_N -= (labels_NC[:, [name in PNEUMONIAS for name in classes]] == 1).any(axis=1)
    reasons = {
        "nothing is known about the study's classes": (labels_NC < 0).all(axis=1),
        "in none of the study's classes": (positives_N == 0) & (task.kind == "multiclass"),
        "several findings": (positives_N > 1) & (task.several_findings == "exclude"),
    }
    excluded = images["excluded"].copy()
    for reason, applies in reasons.items():
        excluded[applies & excluded.isna()] = reason
    return images.assign(excluded=excluded)


def require_learnable(images: pd.DataFrame, task: TaskSettings) -> None:
    classes = task.classes or ()
    if task.kind == "multiclass" and len(classes) < 2:
        raise InputError("task.kind: multiclass needs at least two classes in task.classes")
    is_exclusive = task.kind == "multiclass" and PNEUMONIA in classes
    if is_exclusive and _has_a_cause_for_every_pneumonia(images, classes):
        raise InputError(
            "task.classes: in a multiclass task each pneumonia counts for its cause, so no image "
            "is left to learn Pneumonia from. List either Pneumonia or its causes."
        )
    labels_NC = label_matrix(images[images["excluded"].isna()], classes)
    for name, labels_N in zip(classes, labels_NC.T, strict=True):
        if 1 not in labels_N:
            raise InputError(f"no usable image has {name!r}; add some, or list other task.classes")
        if 0 not in labels_N:
            raise InputError(
                f"no usable image is known not to have {name!r}; add such images, or put "
                f"`rules_out: [{name}]` on a source whose labels would have named it. If a blank "
                "cell means that the finding is absent, set `blank: negative` on the source"
            )

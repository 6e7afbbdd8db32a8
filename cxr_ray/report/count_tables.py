"""Tables that count the images, from those that the sources list to those that are trained on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.task import label_matrix
from cxr_ray.cohort.cohort import USED_ROLES, Cohort, Role
from cxr_ray.cohort.splits import Fold
from cxr_ray.evaluation.subgroups import UNKNOWN, subgroup_attributes
from cxr_ray.report.tables import NO_CLASS, count_of
from cxr_ray.study.settings import Study


def describe_size(images: pd.DataFrame) -> str:
    """For example, `40 images of 20 patients`."""
    patients = images.dropna(subset="patient")["group"].nunique()
    whose = f" of {count_of(patients, 'patient')}" if patients else ""
    return count_of(len(images), "image") + whose


def exclusions(images: pd.DataFrame) -> pd.Series:
    """The number of images for each reason. `unreadable` counts as one, whatever its cause."""
    return images["excluded"].dropna().map(lambda reason: reason.partition(":")[0]).value_counts()


def sizes_of_roles(used: pd.DataFrame, folds: Sequence[Fold]) -> dict[str, str]:
    """The boxes at the end of the flow diagram. With several folds, they show the first."""
    titles = {Role.train: "Training", Role.val: "Validation", Role.test: "Test"}
    boxes = {}
    for role, title in titles.items():
        if len(images := used[folds[0].roles_N == role]):
            which = f", fold 1 of {len(folds)}" if len(folds) > 1 else ""
            boxes[title + which] = describe_size(images).replace(" of ", "\nof ")
    return boxes


def by_source(images: pd.DataFrame) -> pd.DataFrame:
    """A column for each source, with the images listed, left out for each reason, and used."""
    used = used_images(images)
    left_out = images.groupby(["excluded", "source"]).size().unstack()
    with_patient = used.dropna(subset="patient")
    rows = {
        "Listed": images.groupby("source").size(),
        **{f"Left out: {reason}": counts for reason, counts in left_out.iterrows()},
        "Used": used.groupby("source").size(),
        "Patients among those": with_patient.groupby("source")["group"].nunique(),
        "Images without a patient id": used["patient"].isna().groupby(used["source"]).sum(),
    }
    table = pd.DataFrame(rows).T.fillna(0).astype(int)
    if len(table.columns) > 1:
        table["(all)"] = table.sum(axis=1)
        # One person may be in several sources.
        table.loc["Patients among those", "(all)"] = with_patient["group"].nunique()
    return table


def duplicates(images: pd.DataFrame) -> pd.DataFrame:
    """Rows are the source of the copy that was left out, and columns that of the one that stays."""
    left_out = images.dropna(subset="duplicate_of")
    kept_in = left_out["duplicate_of"].map(images.set_index("image_id")["source"])
    return pd.crosstab(left_out["source"], kept_in).rename(columns="Kept in {}".format)


def by_class(study: Study, images: pd.DataFrame) -> pd.DataFrame:
    used = used_images(images)
    labels_NC = label_matrix(used, study.classes)
    table = pd.DataFrame(index=study.classes)
    if len(study.sources) > 1:
        for source in study.sources:
            table[f"Positive in {source}"] = (labels_NC[used["source"] == source] == 1).sum(axis=0)
    for title, label in (("Positive", 1), ("Negative", 0), ("Unknown", -1)):
        table[title] = (labels_NC == label).sum(axis=0)
    return table


def by_subgroup(images: pd.DataFrame) -> pd.DataFrame:
    attributes = subgroup_attributes(used_images(images))[["sex", "age", "view"]].astype(object)
    subgroups = attributes.fillna(UNKNOWN).apply(lambda values: f"{values.name}: " + values).stack()
    return subgroups.value_counts().sort_index().to_frame("Images")


def in_each_role(study: Study, cohort: Cohort, roles_N: np.ndarray) -> pd.DataFrame:
    """A column for each role, with its images, its groups and each class's positives."""
    columns = {}
    for role in USED_ROLES:
        in_role_N = roles_N == role
        positives_C = (cohort.labels_NC[in_role_N] == 1).sum(axis=0)
        columns[role.name] = [in_role_N.sum(), len(set(cohort.groups_N[in_role_N])), *positives_C]
    return pd.DataFrame(columns, ["images", "groups", *(f"with {name}" for name in study.classes)])


def by_role(study: Study, cohort: Cohort, folds: Sequence[Fold]) -> pd.DataFrame:
    """The images of an average fold. Each is counted once, under its rarest finding."""
    masks = {"Test": [fold.roles_N == Role.test for fold in folds]}
    masks["Validation"] = [fold.roles_N == Role.val for fold in folds]
    if study.select.method != "all":
        masks["Training part"] = [fold.roles_N == Role.train for fold in folds]
    if study.select.method == "varpedis":
        masks["Below threshold"] = [fold.selection.discarded_N for fold in folds]
    masks["Trained on"] = [fold.selection.selected_N for fold in folds]
    table = pd.DataFrame(index=[*study.classes, NO_CLASS])
    for title, masks_FN in masks.items():
        table[title] = np.bincount(cohort.primary_class_N, np.mean(masks_FN, axis=0), len(table))
    table = table[table.any(axis=1)].round()
    return pd.concat([table, table.sum().to_frame("All images").T])

"""All that can be settled and checked before any compute."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import spelled
from cxr_ray.catalog.listing import list_images, require_files
from cxr_ray.catalog.task import (
    choose_classes,
    exclude_outside_task,
    label_matrix,
    require_both_labels,
)
from cxr_ray.cohort.cohort import Cohort
from cxr_ray.cohort.folds import require_enough_groups
from cxr_ray.cohort.splits import Role
from cxr_ray.cohort.subsets import drawn
from cxr_ray.errors import InputError
from cxr_ray.learning.recipes import FEW_IMAGES, Recipe, recipe_for
from cxr_ray.study.settings import Study, Task

NOT_DRAWN = "not drawn for the subset"
OF_THE_RECIPE = {"epochs", "learning_rate", "batch_size", "frozen_stages", "grow_from"}


@dataclass(frozen=True)
class Survey:
    study: Study  # with every default resolved
    images: pd.DataFrame
    usable: int  # as the recipe counts them


def survey(study: Study, trains: bool = True, by_size: bool = True) -> Survey:
    """A study that trains nothing has its classes from a finished model, named here or not."""
    images = list_images(
        study.sources, () if trains else study.classes, study.task.kind == "multiclass"
    )
    classes = choose_classes(images, study.task) if trains else study.classes
    usable = int(images["excluded"].isna().sum()) if by_size else FEW_IMAGES
    study = resolved(study, classes, usable)
    images = for_task(images, study.task)
    # By name, which an image that is listed twice keeps.
    images["group"] = patient_keys(images.assign(image_id=images["source"] + "/" + images["name"]))
    if study.split.kind == "given":
        images = _with_given_roles(study, images)
    elif study.split.kind == "source":
        images["given_role"] = np.where(images["source"].isin(study.split.test), "test", "train")
    return Survey(study, images, usable)


def patient_keys(images: pd.DataFrame) -> pd.Series:
    """Without a patient, an image stands for one. No source's name holds a '#' or a '/'."""
    by_patient = images["source"] + "/" + images["patient"].astype("str").fillna("").str.casefold()
    return by_patient.where(
        images["patient"].notna(), images["image_id"].str.replace("/", "#", n=1)
    )


def for_task(images: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Leave out what the task cannot use, and what a balanced subset does not draw."""
    images = exclude_outside_task(images, task)
    usable = images[images["excluded"].isna()]
    if len(usable) and (task.balance or task.most_per_class):
        labels_NC, names_N = label_matrix(usable, task.classes or ()), usable["name"].to_numpy()
        kept_N = drawn(labels_NC, names_N, task.balance, task.most_per_class)
        images.loc[usable.index[~kept_N], "excluded"] = NOT_DRAWN
    return images


def require_runnable(study: Study, images: pd.DataFrame, trains: bool = True) -> None:
    require_files(images, study.sources)
    if not trains:
        if images["excluded"].notna().all():
            reasons = (f"{n:,} {reason}" for reason, n in images["excluded"].value_counts().items())
            raise InputError(
                f"no image is left to test {', '.join(study.classes)} on: {'; '.join(reasons)}"
            )
        return
    require_both_labels(images, study.task)
    require_enough_groups(cohort_of(study, images), study.split)
    if study.split.kind == "source":
        try:
            require_both_labels(images[images["given_role"] == "train"], study.task)
        except InputError as error:
            raise InputError(f"without {', '.join(study.split.test)}, {error}") from None


def used(images: pd.DataFrame) -> pd.DataFrame:
    return images[images["excluded"].isna()].reset_index(drop=True)


def cohort_of(study: Study, listed: pd.DataFrame) -> Cohort:
    """Of the images that are used."""
    images, searched = used(listed), _searched_groups(study, listed)
    return Cohort(
        labels_NC=label_matrix(images, study.classes),
        groups_N=pd.factorize(images["group"], sort=True)[0],
        sources_N=pd.factorize(images["source"], sort=True)[0],
        given_roles_N=given_roles(images),
        sites_N=pd.factorize(images["site"], sort=True)[0],
        searched_N=images["group"].isin(searched).to_numpy(),
    )


def _searched_groups(study: Study, listed: pd.DataFrame) -> set[str]:
    """A source may come or go. If one does each, it has likely been renamed, with its patients."""
    if not study.split.searched:
        return set()
    found = listed[patient_keys(listed).isin(study.split.searched)]
    then, now = {re.split("[/#]", key)[0] for key in study.split.searched}, set(found["source"])
    if then - now and set(study.sources) - now:
        raise InputError(
            f"split.searched has patients of {', '.join(sorted(then - now))}, and no source has "
            "them. Give the sources the names that they had in the search, or for other patients "
            "set split.searched=null."
        )
    return set(found["group"])


def given_roles(images: pd.DataFrame) -> np.ndarray:
    numbers = {role.name: role.value for role in Role}
    return np.array([numbers.get(name, -1) for name in images["given_role"]], dtype=np.int8)


def recipe_of(study: Study, images: int = FEW_IMAGES) -> Recipe:
    """A resolved study names all that the number of its images decides."""
    recipe = recipe_for(study.train.recipe, images, study.network.weights != "random")
    return recipe.adjusted(**study.train.model_dump(include=OF_THE_RECIPE))


def resolved(study: Study, classes: tuple[str, ...], images: int) -> Study:
    def constant(item: tuple[str, float]) -> tuple[str, float]:
        if (name := spelled(item[0], classes, "train.class_constants")) not in classes:
            raise InputError(f"train.class_constants: {name!r} is no class of this study")
        return name, item[1]

    recipe, workers = recipe_of(study, images), study.resources.workers
    if recipe.batch_size < 2 * workers:
        raise InputError(
            f"resources.workers: {workers} workers need a train.batch_size of at least "
            f"{2 * workers}, since they share each batch"
        )
    values = study.model_dump()
    values["task"]["classes"] = classes
    values["prepare"]["size"] = study.stored_size
    values["train"] |= {
        "epochs": recipe.phases[-1].epochs,
        "learning_rate": recipe.phases[-1].learning_rate,
        "batch_size": recipe.batch_size,
        "frozen_stages": recipe.phases[-1].frozen_stages,
        "grow_from": recipe.phases[-1].first_scale,
        "class_constants": dict(map(constant, study.train.class_constants.items())),
    }
    if study.train.class_weights is None:
        values["train"]["class_weights"] = recipe.class_weights
    for name, source in values["sources"].items():
        source["kind"] = source["kind"] or name
    return Study.model_validate(values)


def _with_given_roles(study: Study, images: pd.DataFrame) -> pd.DataFrame:
    wanted = images[images["excluded"].isna()]
    for source, roles in wanted.groupby("source")["given_role"]:
        if roles.isna().all():
            raise InputError(
                f"split.kind is given, but source {source} gives no split. NIH needs its "
                "train_val_list.txt and test_list.txt, a table a `split` column, and folders "
                "train/ and test/."
            )
    assigned = wanted[wanted["given_role"].notna()]
    for row in assigned[given_roles(assigned) < 0].head(1).itertuples():
        raise InputError(f"{row.origin}: the split is {row.given_role!r}; write train, val or test")
    # A user can mend a table. In other sources such a patient keeps only the highest role.
    tables = [name for name, source in study.sources.items() if source.kind == "table"]
    assigned = assigned[assigned["source"].isin(tables)]
    first = assigned.groupby("group")[["given_role", "origin"]].transform("first")
    for row in assigned[assigned["given_role"] != first["given_role"]].head(1).itertuples():
        other = first.loc[row.Index]
        raise InputError(
            f"{row.origin}: patient {row.patient or row.name} is in {row.given_role} here and in "
            f"{other.given_role} at {other.origin}. Give a patient one role, or use "
            "split.kind: folds."
        )
    images = images.copy()
    images.loc[wanted.index[wanted["given_role"].isna()], "excluded"] = "not in the given split"
    return images

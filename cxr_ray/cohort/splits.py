"""A study's folds: each image's role in each of them, and which training images are selected."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cxr_ray.cohort.cohort import Cohort, Role
from cxr_ray.cohort.partition import partition, strata, with_share_of_patients, with_validation
from cxr_ray.cohort.selection import select_training_images
from cxr_ray.cohort.varpedis import NO_BUCKET, Selection
from cxr_ray.errors import InputError
from cxr_ray.study.settings import SelectSettings, SplitSettings

# Each random choice has its own stream, so that changing one setting redraws nothing else.
FOLD_STREAM, VALIDATION_STREAM, SELECTION_STREAM, HOLDOUT_STREAM, SHARE_STREAM = range(5)
ROLE_NAMES = pa.array([role.name for role in Role])


class Fold(NamedTuple):
    repeat: int
    number: int
    roles_N: np.ndarray
    selection: Selection


def make_folds(
    cohort: Cohort, embeddings_ND: np.ndarray | None, split: SplitSettings, select: SelectSettings
) -> Iterator[Fold]:
    """Split by group, and then select inside each training part."""
    if split.protocol == "paper":
        yield from _folds_as_in_the_paper(cohort, embeddings_ND, split, select)
        return
    for repeat, number, roles_N in _assign_roles(cohort, split):
        rng = selection_rng(split, repeat, number)
        selection = select_training_images(
            cohort, embeddings_ND, roles_N == Role.train, select, rng
        )
        yield Fold(repeat, number, roles_N, selection)


def selection_rng(split: SplitSettings, repeat: int = 0, fold: int = 0) -> np.random.Generator:
    return np.random.default_rng([split.seed, SELECTION_STREAM, repeat, fold])


def fold_numbers(cohort: Cohort, split: SplitSettings, repeat: int = 0) -> np.ndarray:
    """The fold in which each image is tested."""
    rng = np.random.default_rng([split.seed, FOLD_STREAM, repeat])
    strata_NS = strata(cohort)
    folds_N = np.empty(len(cohort), dtype=np.int64)
    # Images that are never tested are divided separately, so that the others are balanced too.
    for is_never_tested in np.unique(cohort.never_tested_N):
        rows = cohort.never_tested_N == is_never_tested
        folds_N[rows] = partition(strata_NS[rows], cohort.groups_N[rows], [1] * split.folds, rng)
    return folds_N


def holdout_mask(cohort: Cohort, split: SplitSettings, share: float) -> np.ndarray:
    """The images that a search never sees: a fixed test set, or else this share of the groups."""
    if split.is_given:
        return (cohort.given_roles_N == Role.test) & ~cohort.never_tested_N
    if split.searched:  # This search starts from the settings of an earlier one.
        return ~cohort.never_tested_N
    rng = np.random.default_rng([split.seed, HOLDOUT_STREAM])
    parts_N = partition(strata(cohort), cohort.groups_N, [1 - share, share], rng)
    return (parts_N == 1) & ~cohort.never_tested_N


def require_enough_groups(cohort: Cohort, split: SplitSettings) -> None:
    groups_N = np.arange(len(cohort)) if split.protocol == "paper" else cohort.groups_N
    if split.is_given:
        if Role.test not in cohort.given_roles_N:
            raise InputError(
                f"split.kind: {split.kind} needs usable images in `test`, and has none"
            )
        groups_N = groups_N[cohort.given_roles_N == Role.train]
    elif split.kind == "folds":
        groups_N = groups_N[~cohort.never_tested_N]
    needed = max(split.folds, 4) if split.kind == "folds" else 2
    if (count := len(np.unique(groups_N))) < needed:
        raise InputError(
            f"this split needs at least {needed} patients to divide and has {count}; add images, "
            "or lower split.folds"
        )


def folds_to_arrow(folds: list[Fold], image_ids: pa.Array) -> pa.Table:
    """The table of splits.parquet, which has all the images for one fold after the other."""
    tables = []
    for repeat, number, roles_N, selection in folds:
        columns = {
            "repeat": np.full(len(image_ids), repeat, dtype=np.int32),
            "fold": np.full(len(image_ids), number, dtype=np.int32),
            "image_id": image_ids,
            "role": ROLE_NAMES.take(roles_N),
            "selected": selection.selected_N,
            "similarity": pa.array(selection.similarity_N, from_pandas=True),
            "bucket": pa.array(selection.bucket_N, mask=selection.bucket_N == NO_BUCKET),
            "discarded": selection.discarded_N,
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def folds_from_arrow(table: pa.Table, images: int) -> list[Fold]:
    folds = []
    for start in range(0, len(table), images):
        rows = table.slice(start, images)
        roles_N = pc.index_in(rows["role"], ROLE_NAMES).to_numpy().astype(np.int8)
        buckets = rows["bucket"].fill_null(NO_BUCKET)
        columns = (rows["selected"], rows["similarity"], buckets, rows["discarded"])
        selection = Selection(*(column.to_numpy() for column in columns))
        folds.append(Fold(rows["repeat"][0].as_py(), rows["fold"][0].as_py(), roles_N, selection))
    return folds


def _assign_roles(cohort: Cohort, split: SplitSettings) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yields each fold's repeat, number and roles."""
    for repeat in range(split.repeats):
        if split.kind == "folds":
            folds_N = fold_numbers(cohort, split, repeat)
            each_fold = [np.where(folds_N == n, Role.test, Role.train) for n in range(split.folds)]
        elif split.kind == "site":
            each_fold = [
                np.where(cohort.site_folds_N == n, Role.test, Role.train)
                for n in range(len(split.test))
            ]
        elif split.is_given:
            each_fold = [cohort.given_roles_N]
        else:
            each_fold = [np.full(len(cohort), Role.test if split.kind == "rest" else Role.train)]
        for number, roles_N in enumerate(each_fold):
            roles_N = np.where(cohort.never_tested_N & (roles_N == Role.test), Role.train, roles_N)
            rng = np.random.default_rng([split.seed, VALIDATION_STREAM, repeat, number])
            roles_N = with_validation(roles_N, cohort, split.val, rng)
            if split.train_share:
                rng = np.random.default_rng([split.seed, SHARE_STREAM, repeat, number])
                roles_N = with_share_of_patients(roles_N, cohort, split.train_share, rng)
            yield repeat, number, roles_N


def _folds_as_in_the_paper(
    cohort: Cohort, embeddings_ND: np.ndarray | None, split: SplitSettings, select: SelectSettings
) -> Iterator[Fold]:
    """Select once from all the images, and split the selected ones by image, ignoring patients.

    The other images have the role `train`, but are not selected.
    """
    rng = np.random.default_rng([split.seed, SELECTION_STREAM])
    selection = select_training_images(
        cohort, embeddings_ND, np.ones(len(cohort), bool), select, rng
    )
    rows = np.flatnonzero(selection.selected_N)
    one_group_per_image = replace(cohort.subset(rows), groups_N=rows)
    require_enough_groups(one_group_per_image, split)
    for repeat, number, roles in _assign_roles(one_group_per_image, split):
        roles_N = np.full(len(cohort), Role.train, dtype=np.int8)
        roles_N[rows] = roles
        trained_on_N = selection.selected_N & (roles_N == Role.train)
        yield Fold(repeat, number, roles_N, selection._replace(selected_N=trained_on_N))

"""The first step, which needs no Ray: list the images, fill in defaults and check the study."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from cxr_ray.catalog import held_out, task
from cxr_ray.catalog.findings import resolve_finding
from cxr_ray.catalog.listing import list_images, require_files, seen_by_weights, used_images
from cxr_ray.catalog.patients import ASK_WHETHER_SHARED, patient_groups, patient_keys, share_ids
from cxr_ray.catalog.records import NOT_SAMPLED
from cxr_ray.catalog.sources import SourceAccount
from cxr_ray.cohort.cohort import Cohort, given_roles, sample_by_class, site_numbers
from cxr_ray.cohort.splits import require_enough_groups
from cxr_ray.errors import InputError, parse_at
from cxr_ray.own_code import import_own
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.follow_weights import follow_weights
from cxr_ray.study.data_frames import with_tables_of_own_readers
from cxr_ray.study.settings import Study, TaskSettings
from cxr_ray.study.training_defaults import settle_training

MIN_UNSEEN_PATIENTS = 10


class Catalog(NamedTuple):
    study: Study  # with every default settled
    images: pd.DataFrame
    usable_count: int  # It decides the defaults of the recipe.
    accounts: dict[str, SourceAccount]  # by source

    @property
    def notes(self) -> list[str]:
        """How the readers interpreted anything ambiguous. Reports omit it, as it quotes tables."""
        return [f"{name}: {x}" for name, account in self.accounts.items() for x in account.notes]


def catalog_study(study: Study, has_own_classes: bool = True, quick: bool = False) -> Catalog:
    """A test of finished models has their classes, whether or not its sources name them."""
    given_classes = () if has_own_classes else study.classes
    study = with_tables_of_own_readers(study)
    if has_own_classes:
        _require_own_code(study)
        study = follow_weights(study)
    images, accounts = list_images(
        study.sources, given_classes, study.task.kind == "multiclass", quick
    )
    usable_count = int(images["excluded"].isna().sum())
    study = _honour_split_column(study, images)
    study = settle_defaults(
        study, given_classes or task.choose_classes(images, study.task), usable_count
    )
    images = restrict_to_task(images, study.task)
    images["group"] = patient_groups(study, images)
    if study.split.kind == "given":
        _check_given_roles(study, images)
        has_no_role = images["excluded"].isna() & images["given_role"].isna()
        images.loc[has_no_role, "excluded"] = "not in the given split"
    elif study.split.kind == "source":
        images["given_role"] = np.where(images["source"].isin(study.split.test), "test", "train")
        _require_known_id_sharing(study, images)
    elif study.split.kind == "time":
        images = held_out.assign_by_date(study, images)
    elif study.split.kind == "site":
        images = held_out.exclude_unknown_sites(images)
    images = held_out.keep_patients_on_one_side(study, images)
    if study.split.kind == "site":
        split = study.split.model_copy(update={"test": held_out.choose_sites(study, images)})
        study = study.model_copy(update={"split": split})
    _require_ids_of_unit(study, images)
    return Catalog(study, images, usable_count, accounts)


def catalog_with_notes(study: Study, terminal: Terminal, has_own_classes: bool = True) -> Catalog:
    with terminal.timed("Listing images"):
        catalog = catalog_study(study, has_own_classes)
    for note in catalog.notes:
        terminal.note(note)
    return catalog


def settle_defaults(study: Study, classes: tuple[str, ...], usable_count: int) -> Study:
    """Fill in every setting that is left to the data or to the recipe."""
    constants = _by_class(study.train.class_constants, classes, "train.class_constants")
    values = study.model_dump()
    for setting, value in values["evaluation"].items():
        if isinstance(value, dict):
            values["evaluation"][setting] = _by_class(value, classes, f"evaluation.{setting}")
    values["task"]["classes"] = classes
    values["prepare"]["size"] = study.stored_size
    values["train"] |= settle_training(study, usable_count) | {"class_constants": constants}
    for name, source in values["sources"].items():
        source["kind"] = source["kind"] or name
    return Study.model_validate(values)


def restrict_to_task(images: pd.DataFrame, settings: TaskSettings) -> pd.DataFrame:
    """Leave out what the task cannot use, and what a subset by class does not draw."""
    images = task.exclude_outside_task(images, settings)
    usable = images[images["excluded"].isna()]
    if len(usable) and (settings.balance or settings.most_per_class):
        labels_NC = task.label_matrix(usable, settings.classes or ())
        names_N = usable["name"].to_numpy()
        sampled_N = sample_by_class(labels_NC, names_N, settings.balance, settings.most_per_class)
        images.loc[usable.index[~sampled_N], "excluded"] = NOT_SAMPLED
    return images


def require_trainable(study: Study, images: pd.DataFrame) -> None:
    require_files(images, study.sources)
    task.require_learnable(images, study.task)
    _require_unseen_test_patients(study, images)
    require_enough_groups(make_cohort(study, images), study.split)
    for what, is_held_out in held_out.held_out_parts(study, images).items():
        if images.loc[is_held_out, "excluded"].notna().all():
            raise InputError(f"split: no usable image is left to test on in {what}")
        try:
            task.require_learnable(images[~is_held_out], study.task)
        except InputError as error:
            raise InputError(f"without {what}, {error}") from None


def require_testable(study: Study, images: pd.DataFrame) -> None:
    require_files(images, study.sources)
    if images["excluded"].notna().all():
        reasons = "; ".join(f"{n:,} {why}" for why, n in images["excluded"].value_counts().items())
        raise InputError(f"no image is left to test {', '.join(study.classes)} on: {reasons}")


def make_cohort(study: Study, images: pd.DataFrame) -> Cohort:
    used = used_images(images)
    was_searched = used["group"].isin(_searched_groups(study, images))
    return Cohort(
        labels_NC=task.label_matrix(used, study.classes),
        groups_N=pd.factorize(used["group"], sort=True)[0],
        sources_N=pd.factorize(used["source"], sort=True)[0],
        given_roles_N=given_roles(used),
        sites_N=site_numbers(used),
        never_tested_N=(was_searched | seen_by_weights(used)).to_numpy(),
        site_folds_N=pd.Index(study.split.test).get_indexer(used["site"]),
    )


def _require_own_code(study: Study) -> None:
    for setting, name in study.own_code.items():
        parse_at(setting, import_own, name)


def _by_class(values: dict[str, float], classes: tuple[str, ...], setting: str) -> dict[str, float]:
    """The same values, with each class spelt as in `classes`."""
    resolved = {resolve_finding(name, classes, setting): value for name, value in values.items()}
    if others := sorted(resolved.keys() - set(classes)):
        raise InputError(f"{setting}: {others[0]!r} is no class of this study")
    return resolved


def _require_ids_of_unit(study: Study, images: pd.DataFrame) -> None:
    columns = {"exam": ["exam", "date"], "patient": ["patient"]}.get(study.evaluation.unit)
    if columns and images[columns].isna().all(axis=None):
        unit = study.evaluation.unit
        raise InputError(
            f"evaluation.unit: no image says which {unit} it is of. Name that column of your "
            f"table with `columns: {{{unit}: HEADING}}`, or set the unit to `image`."
        )


def _require_unseen_test_patients(study: Study, images: pd.DataFrame) -> None:
    used = images[images["excluded"].isna() | (images["excluded"] == held_out.SEEN_BEFORE)]
    candidates = used[used["given_role"] == "test"] if study.split.is_given else used
    was_seen = seen_by_weights(candidates)
    remaining = candidates.loc[~was_seen, "group"].nunique()
    if study.split.kind != "all" and was_seen.any() and remaining < MIN_UNSEEN_PATIENTS:
        raise InputError(
            f"network.weights: that model saw {was_seen.sum():,} of the {len(candidates):,} images "
            f"that could be tested on, or their patients. Only {remaining} other patients remain, "
            f"and a test needs {MIN_UNSEEN_PATIENTS}. Add new patients, start from other weights, "
            "or set split.kind: all for a model without figures."
        )


def _honour_split_column(study: Study, images: pd.DataFrame) -> Study:
    """A table's own test rows must not be trained on, unless the study names another split."""
    if "kind" in study.split.model_fields_set or study.split.protocol == "paper":
        return study
    if images.loc[images["source"].isin(_table_sources(study)), "given_role"].isna().all():
        return study
    return study.model_copy(update={"split": study.split.model_copy(update={"kind": "given"})})


def _table_sources(study: Study) -> list[str]:
    return [
        name
        for name, source in study.sources.items()
        if (source.kind or name) == "table" or source.label_table
    ]


def _require_known_id_sharing(study: Study, images: pd.DataFrame) -> None:
    """A held-out source is often another hospital, whose equal ids may well be other people."""
    for test, training in product(study.split.test, study.sources.keys() - set(study.split.test)):
        if share_ids(study.sources[test], study.sources[training], study.patient_ids) is None:
            groups = [set(images["group"][images["source"] == name]) for name in (test, training)]
            if shared := set.intersection(*groups):
                raise InputError(
                    f"the held-out source {test} and the source {training} have {len(shared):,} "
                    f"patient ids in common. {ASK_WHETHER_SHARED}"
                )


def _searched_groups(study: Study, images: pd.DataFrame) -> set[str]:
    """The groups of the patients that a search saw."""
    if not study.split.searched:
        return set()
    searched = images[patient_keys(images).isin(study.split.searched)]
    sources_of_search = {re.split("[/#]", key)[0] for key in study.split.searched}
    gone = sources_of_search - set(searched["source"])
    # If one source has gone and another has come, it was probably renamed and has the same people.
    if gone and set(study.sources) - set(searched["source"]):
        raise InputError(
            f"split.searched has patients of {', '.join(sorted(gone))}, and no source has them. "
            "Give the sources the names that they had in the search, or for other patients set "
            "split.searched=null."
        )
    return set(searched["group"])


def _check_given_roles(study: Study, images: pd.DataFrame) -> None:
    usable = images[images["excluded"].isna()]
    for source, roles in usable.groupby("source")["given_role"]:
        if roles.isna().all():
            raise InputError(
                f"the study follows its sources' own split, but source {source} gives no split. "
                "NIH needs its train_val_list.txt and test_list.txt, a table a `split` column, "
                "and folders train/ and test/. To cross-validate, set split.kind: folds."
            )
    assigned = usable.dropna(subset="given_role")
    if len(invalid := assigned[given_roles(assigned) < 0]):
        row = invalid.iloc[0]
        raise InputError(
            f"{row.location}: the split is {row.given_role!r}; write train, val or test, or to "
            "ignore this column set split.kind: folds"
        )
    # A user can correct a table. In other sources, a patient with two roles keeps only the later.
    assigned = assigned[assigned["source"].isin(_table_sources(study))]
    first = assigned.groupby("group")[["given_role", "location"]].transform("first")
    if len(conflicts := assigned[assigned["given_role"] != first["given_role"]]):
        row, other = conflicts.iloc[0], first.loc[conflicts.index[0]]
        raise InputError(
            f"{row.location}: patient {row.patient or row['name']} is in {row.given_role} here and "
            f"in {other.given_role} at {other.location}. Give a patient one role, or use "
            "split.kind: folds. If two sources number their patients separately, set "
            "patient_ids: separate."
        )

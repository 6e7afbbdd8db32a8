"""Splits by time and by site: which images are held out, and the patients who are on both sides."""

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import spelling_key
from cxr_ray.catalog.listing import seen_by_weights, used_images
from cxr_ray.catalog.patients import patient_keys
from cxr_ray.catalog.readers import READERS
from cxr_ray.errors import InputError
from cxr_ray.study.settings import Study

MIN_PATIENTS_OF_A_TEST_SITE = 10  # A smaller site is only trained on.
NO_DATE = "no date"
NO_SITE = "no site"
RETURNING = "its patient returns in the test period"
AT_ANOTHER_SITE = "its patient counts for another site"
SEEN_BEFORE = "held out, but a search or the starting weights saw its patient"


def assign_by_date(study: Study, images: pd.DataFrame) -> pd.DataFrame:
    """Give each image the role `test` from `split.test_from` on, and `train` before it."""
    dated = used_images(images).dropna(subset="date")
    for name, source in study.sources.items():
        if not READERS[source.kind or name].has_true_dates:
            raise InputError(
                f"split.kind: time cannot use the source {name}, since its publisher has shifted "
                "each patient's dates. Use its official split, with split.kind: given."
            )
        if name not in dated["source"].values:
            raise InputError(
                f"split.kind: time needs dates, and no usable image of the source {name} has one. "
                "Name their column with `columns: {date: HEADING}`, and write them as 2019-01-31."
            )
    test_from = str(study.split.test_from)
    first, last = dated["date"].min(), dated["date"].max()
    if not first < test_from <= last:
        raise InputError(
            f"split.test_from is {test_from}, but the images are from {first} to {last}. "
            "Choose a day that leaves images on both sides."
        )
    roles = np.where(images["date"].fillna("") >= test_from, "test", "train")
    return _exclude(images.assign(given_role=roles), images["date"].isna(), NO_DATE)


def exclude_unknown_sites(images: pd.DataFrame) -> pd.DataFrame:
    """Where a source names hospitals, an image without one may be from the one that is held out."""
    is_named = images["hospital"].notna()
    return _exclude(
        images, is_named.groupby(images["source"]).transform("any") & ~is_named, NO_SITE
    )


def keep_patients_on_one_side(study: Study, images: pd.DataFrame) -> pd.DataFrame:
    """Leave out the images that would put one patient into both training and test.

    By time, the test period stays whole, so a returning patient's earlier images go. By site, a
    patient stays at the site that has most of their images. A held-out image that may not be
    tested on goes too, since training on it would undo the holding out.
    """
    if parts := list(held_out_parts(study, images).values()):
        was_seen = seen_by_weights(images)
        if study.split.searched:
            was_searched = patient_keys(images).isin(study.split.searched)
            was_seen |= was_searched.groupby(images["group"]).transform("any")
        images = _exclude(images, was_seen & np.any(parts, axis=0), SEEN_BEFORE)
    if study.split.kind == "time":
        is_later = images["given_role"] == "test"
        tested_groups = images.loc[is_later & images["excluded"].isna(), "group"]
        return _exclude(images, ~is_later & images["group"].isin(tested_groups), RETURNING)
    if study.split.kind == "site":
        used = used_images(images)
        # In a tie the smaller site wins, since it needs its patients more.
        counts = used.groupby(["group", "site"]).size().reset_index(name="images")
        counts["site_size"] = counts["site"].map(used["site"].value_counts())
        best_first = counts.sort_values(
            ["images", "site_size", "site"], ascending=[False, True, True]
        )
        home_sites = best_first.groupby("group")["site"].first()
        return _exclude(images, images["site"] != images["group"].map(home_sites), AT_ANOTHER_SITE)
    return images


def choose_sites(study: Study, images: pd.DataFrame) -> tuple[str, ...]:
    """The sites to hold out in turn, spelt as in the table of images."""
    used = used_images(images)
    patients = used.groupby("site")["group"].nunique()
    found = ", ".join(f"{site} ({count:,} patients)" for site, count in patients.items())
    if len(patients) < 2:
        raise InputError(
            f"split.kind: site needs two sites, and the study has: {found or 'none'}. Name your "
            "table's column with `columns: {site: HEADING}`, or add a source from another hospital."
        )
    spellings = {spelling_key(site): site for site in patients.index}
    for name in study.split.test:
        if spelling_key(name) not in spellings:
            raise InputError(f"split.test: there is no site {name!r}. The sites are: {found}.")
    named = tuple(dict.fromkeys(spellings[spelling_key(name)] for name in study.split.test))
    # A source's smallest hospitals stand together under the source's name, which is no one site.
    pooled = used.loc[used["hospital"].notna() & (used["hospital"] != used["site"]), "site"]
    is_large = (patients >= MIN_PATIENTS_OF_A_TEST_SITE) & ~patients.index.isin(pooled)
    if not (named or is_large.any()):
        raise InputError(
            f"split.kind: site finds no hospital with {MIN_PATIENTS_OF_A_TEST_SITE} patients"
        )
    return named or tuple(patients.index[is_large])


def held_out_parts(study: Study, images: pd.DataFrame) -> dict[str, pd.Series]:
    """A mask for each source, period or site that the study holds out, by its description."""
    split = study.split
    if split.kind == "site":
        return {f"the site {site}": images["site"] == site for site in split.test}
    names = {"source": ", ".join(split.test), "time": f"the period from {split.test_from} on"}
    return {names[split.kind]: images["given_role"] == "test"} if split.kind in names else {}


def _exclude(images: pd.DataFrame, applies: pd.Series, reason: str) -> pd.DataFrame:
    excluded = images["excluded"].astype(object)
    return images.assign(excluded=excluded.mask(applies & excluded.isna(), reason))

"""Copies of one exposure. One of them stays, and their patients become one group."""

from functools import partial

import numpy as np
import pandas as pd

from cxr_ray.catalog.findings import NORMAL, Labels, merge_labels, sort_findings
from cxr_ray.catalog.records import DUPLICATE, FILTERED
from cxr_ray.cluster.calls import map_in_workers
from cxr_ray.cohort import duplicates
from cxr_ray.cohort.cohort import given_roles
from cxr_ray.stages.preparing.preparer import ImagePreparer
from cxr_ray.storage.hashing import hash_values

IN_ANOTHER_ROLE = "its patient is also in another role"


def identify_exposures(
    preparer: ImagePreparer, images: pd.DataFrame, queries: int | None = None
) -> pd.Series:
    """A name for the exposure that each readable image shows. Copies get the same name.

    With `queries`, copies are sought only for that many of the first rows.
    """
    readable = images.dropna(subset="pixel_digest")
    distinct = readable.drop_duplicates("pixel_digest")
    queries = None if queries is None else int((distinct.index < queries).sum())
    pairs = []
    if (
        preparer.context.study.prepare.duplicates == "similar"
        and len(distinct) > 1
        and queries != 0
    ):
        pairs = _find_similar(preparer, distinct, queries)
    names = duplicates.join_names(
        distinct["pixel_digest"].to_numpy(), np.array(pairs, int).reshape(-1, 2)
    )
    return readable["pixel_digest"].map(dict(zip(distinct["pixel_digest"], names, strict=True)))


def group_duplicates(
    images: pd.DataFrame, exposures: pd.Series, has_given_roles: bool
) -> pd.DataFrame:
    """Keep the best copy of each image, give it the copies' labels, and join their groups."""
    images = images.assign(duplicate_of=pd.Series(None, index=images.index, dtype=object))
    # A given test set stays whole, so `test` outranks `val`, and `val` outranks `train`.
    role = pd.Series(given_roles(images) if has_given_roles else 0, index=images.index)
    merits = pd.DataFrame(
        {"usable": images["excluded"].isna(), "labelled": images["labels"].map(Labels().__ne__)}
    )
    merits = merits.assign(role=role, upright=images["is_upright"], priority=images["priority"])
    merits = merits.loc[exposures.index]
    copies = exposures[merits.sort_values(list(merits), ascending=False, kind="stable").index]
    copies = copies[copies.duplicated(keep=False)]

    labels = images["labels"].to_numpy(copy=True)
    doubted = images["doubted"].to_numpy()
    is_filtered = (images["excluded"] == FILTERED).to_numpy()
    disputed = np.full(len(images), None)
    pairs = []
    for _, best_first in copies.groupby(copies):
        kept, *others = best_first.index
        # A copy that a filter left out was not relabelled either, so its labels do not count.
        voters = [kept, *(other for other in others if not is_filtered[other])]
        labels[kept], names = merge_labels(labels[voters], frozenset().union(*doubted[voters]))
        disputed[kept] = sort_findings(names - {NORMAL} or names) or None
        pairs += [(kept, other) for other in others]
    images = images.assign(labels=labels, disputed=disputed)
    for column in ("view", "age", "sex", "severity", "scanner"):
        images[column] = images[column].fillna(
            images[column][copies.index].groupby(copies).transform("first")
        )
    pairs_P2 = np.array(pairs, dtype=int).reshape(-1, 2)
    images["group"] = duplicates.join_names(images["group"].to_numpy(), pairs_P2)
    images.loc[pairs_P2[:, 1], "duplicate_of"] = images["image_id"].to_numpy()[pairs_P2[:, 0]]
    images.loc[pairs_P2[:, 1], "excluded"] = DUPLICATE

    usable = images["excluded"].isna()
    is_outranked = role < role.where(usable).groupby(images["group"]).transform("max")
    images.loc[usable & is_outranked, "excluded"] = IN_ANOTHER_ROLE
    return images


def _find_similar(
    preparer: ImagePreparer, images: pd.DataFrame, queries: int | None
) -> list[list[int]]:
    """Pairs of rows that are copies. The store keeps them for the next study of these images."""
    context = preparer.context
    thumbnails = preparer.open_cache().thumbnails
    digests = list(images["digest"])
    patients_N = pd.factorize(images["group"])[0]
    limits = (duplicates.MIN_CORRELATION, duplicates.MIN_CORRELATION_WITHIN_A_PATIENT)
    memo = thumbnails.folder / "copies"
    name = f"{hash_values(digests, patients_N, *limits, queries, duplicates.SEARCH_VERSION)}.json"
    if remembered := memo.read_manifest(name):
        return remembered["pairs"]
    on_cluster = partial(map_in_workers, context.cluster)
    steps = duplicates.find_copies(thumbnails.get(digests), patients_N, queries, on_cluster)
    pairs = []
    with context.terminal.progress("Finding duplicates", 1) as bar:
        for share, found in steps:
            pairs += found.tolist()
            bar.advance(share)
    memo.commit(name, {}, pairs=pairs)
    return pairs

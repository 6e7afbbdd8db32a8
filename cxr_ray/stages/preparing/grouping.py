"""Copies of one exposure: one stays, and their patients become one group."""

from collections.abc import Iterator

import cv2
import numpy as np
import pandas as pd

from cxr_ray.catalog.filters import FILTERED
from cxr_ray.catalog.findings import NORMAL, Findings, in_order, merged
from cxr_ray.cluster.calls import iterate_in_worker
from cxr_ray.cohort.duplicates import LEAST_IN_ONE_PATIENT, LEAST_LIKENESS, find_copies
from cxr_ray.cohort.groups import join_groups
from cxr_ray.stages.context import Context
from cxr_ray.stages.survey import given_roles
from cxr_ray.study.storage import key_of
from cxr_ray.study.store import Shelf

DUPLICATE = "duplicate"
ACROSS_ROLES = "its patient is also in another role"


def exposures(
    context: Context, sketches: Shelf, images: pd.DataFrame, own: int | None = None
) -> pd.Series:
    """A name for what each readable image shows, given its `picture`. Copies get the same one.

    Copies are sought only for the first `own` rows.
    """
    readable = images[images["picture"].notna()]
    distinct = readable.drop_duplicates("picture")
    first = None if own is None else int((distinct.index < own).sum())
    pairs_P2 = np.empty((0, 2), dtype=int)
    if context.study.prepare.duplicates == "similar" and len(distinct) > 1 and first != 0:
        patients_N = pd.factorize(distinct["group"])[0]
        pairs_P2 = _similar(context, sketches, list(distinct["digest"]), patients_N, first)
    joined = join_groups(distinct["picture"].to_numpy(), pairs_P2)
    return readable["picture"].map(dict(zip(distinct["picture"], joined, strict=True)))


def group_duplicates(images: pd.DataFrame, exposures: pd.Series, given: bool) -> pd.DataFrame:
    images = images.assign(duplicate_of=pd.Series(None, index=images.index, dtype=object))
    # A given test set stays whole: it is the other roles that give way.
    role = pd.Series(given_roles(images) if given else 0, index=images.index)
    merit = pd.DataFrame(
        {
            "usable": images["excluded"].isna(),
            "labelled": images["findings"].map(Findings().__ne__),
            "role": role,
            "standing": images["standing"],
        }
    )
    best_first = merit.loc[exposures.index].sort_values(list(merit), ascending=False, kind="stable")
    copies = exposures[best_first.index]
    copies = copies[copies.duplicated(keep=False)]
    known, disputed = images["findings"].to_numpy(copy=True), np.full(len(images), None)
    not_seen, pairs = images["not_seen"].to_numpy(), []
    filtered = (images["excluded"] == FILTERED).to_numpy()
    for _, rows in copies.groupby(copies):
        kept, *others = rows.index
        # A copy that a filter left out was not relabelled either, so it has no say.
        telling = [kept, *(other for other in others if not filtered[other])]
        known[kept], names = merged(known[telling], frozenset().union(*not_seen[telling]))
        disputed[kept] = in_order(names - {NORMAL} or names) or None
        pairs += [(kept, other) for other in others]
    pairs_P2 = np.array(pairs, dtype=int).reshape(-1, 2)
    images["findings"], images["disputed"] = known, disputed
    for column in ("view", "age", "sex", "severity"):
        best = images[column][copies.index].groupby(copies).transform("first")
        images[column] = images[column].fillna(best)
    images["group"] = join_groups(images["group"].to_numpy(), pairs_P2)
    images.loc[pairs_P2[:, 1], "duplicate_of"] = images["image_id"].to_numpy()[pairs_P2[:, 0]]
    images.loc[pairs_P2[:, 1], "excluded"] = DUPLICATE

    usable = images["excluded"].isna()
    outranked = role < role.where(usable).groupby(images["group"]).transform("max")
    images.loc[usable & outranked, "excluded"] = ACROSS_ROLES
    return images


def _similar(
    context: Context, sketches: Shelf, digests: list[str], patients_N: np.ndarray, first: int | None
) -> np.ndarray:
    """Remembered in the store, for the next study of the same images."""
    limits = LEAST_LIKENESS, LEAST_IN_ONE_PATIENT
    memo, name = sketches.folder / "copies", f"{key_of(digests, patients_N, *limits, first)}.json"
    found = memo.manifest(name)
    if not found:
        threads, pairs = context.cluster.largest_worker_cpus(), []
        arguments = (sketches, digests, patients_N, threads, first)
        with context.terminal.bar("Finding duplicates", 1) as bar:
            for share, more in iterate_in_worker(
                context.cluster, _search, *arguments, cpus=threads
            ):
                pairs += more.tolist()
                bar.advance(share)
        found = memo.commit(name, pairs=pairs)
    return np.array(found["pairs"], dtype=int).reshape(-1, 2)


def _search(
    sketches: Shelf, digests: list[str], patients_N: np.ndarray, threads: int, first: int | None
) -> Iterator[tuple[float, np.ndarray]]:
    cv2.setNumThreads(1)
    rows = sketches.get(digests)
    return find_copies(lambda row: rows[row : row + 1][0], patients_N, threads, first)
